#!/usr/bin/env bash
# Runs python with PyTorch and the checkout's package. PyPI's PyTorch brings 3 GB of CUDA libraries,
# so unless .venv has it already, this uses conda-forge's build for the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."

if .venv/bin/python -c 'import torch' 2>/dev/null; then
    exec .venv/bin/python "$@"
fi
tools/conda_programs.sh cpu-torch python=3.12 pytorch-cpu 'torchvision=*=cpu*' numpy pytest \
    safetensors transformers lightning accelerate datasets pyarrow zstandard boto3 || {
    [[ $? == 3 && -z ${CI:-} ]]
    echo "Skipping the PyTorch tests: they need micromamba, or torch in .venv"
    exit
}
PYTHONPATH=$PWD/python exec build/cpu-torch/bin/python "$@"
