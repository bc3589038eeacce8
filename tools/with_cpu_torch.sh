#!/usr/bin/env bash
# Runs python with PyTorch and the checkout's package. PyPI's PyTorch brings 3 GB of CUDA libraries,
# so unless .venv has it already, this uses conda-forge's build for the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."

if .venv/bin/python -c 'import torch' 2>/dev/null; then
    exec .venv/bin/python "$@"
fi
prefix=$PWD/build/cpu-torch
if [[ ! -e $prefix/ready ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "Skipping the PyTorch tests: they need micromamba, or torch in .venv"
        [[ -z ${CI:-} ]]
        exit
    fi
    echo "Installing from conda-forge into build/cpu-torch: python pytorch-cpu numpy pytest"
    micromamba create -q -y -p "$prefix" -c conda-forge python=3.12 pytorch-cpu numpy pytest
    touch "$prefix/ready"
fi
PYTHONPATH=$PWD/python exec "$prefix/bin/python" "$@"
