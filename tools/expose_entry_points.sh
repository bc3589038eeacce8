#!/usr/bin/env bash
# Gives the checkout's package the metadata that a wheel has, so that fsspec and vLLM find its entry
# points wherever python/ is on the path.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=python/tensorwell.dist-info
mkdir -p $folder
printf 'Metadata-Version: 2.1\nName: tensorwell\nVersion: %s\n' \
    "$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)" >$folder/METADATA
sed -n '/^\[project\.entry-points\./,/^$/{s/project\.entry-points\.//; s/"//g; p}' pyproject.toml \
    >$folder/entry_points.txt
