#!/usr/bin/env bash
# Runs pytest with PyTorch, vLLM's Python code, and the packages that importing its loaders needs.
# vLLM's compiled parts are for a GPU, and are left out.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/build/vllm
if [[ ! -f $folder/installed ]]; then
    pip=(tools/with_cpu_torch.sh -m pip -q --disable-pip-version-check)
    "${pip[@]}" download --no-deps -d "$folder/wheel" vllm==0.36.0
    "${pip[@]}" install --no-compile --target "$folder" cachetools sentencepiece blake3 py-cpuinfo \
        pydantic msgspec pyzmq cloudpickle cbor2 einops pybase64 prometheus_client openai \
        partial-json-parser jsonschema fastapi uvloop ijson setproctitle python-json-logger lark \
        tiktoken oss-harmony meteorjson
    "${pip[@]}" install --no-compile --target "$folder" --no-deps compressed-tensors mistral_common \
        pydantic-extra-types loguru 'llguidance<1.8' xgrammar==0.2.9 apache-tvm-ffi==0.1.11 \
        outlines_core==0.2.14 anthropic mcp numba llvmlite watchfiles
    .venv/bin/python - "$folder" "$folder"/wheel/*.whl <<'END'
import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[2])
wheel.extractall(sys.argv[1], [n for n in wheel.namelist() if n.endswith(".py") or ".dist-info/" in n])
END
    rm -r "$folder/wheel"
    touch "$folder/installed"
fi
exec tools/with_cpu_torch.sh -c \
    'import sys, pytest; sys.path.insert(0, sys.argv[1]); sys.exit(pytest.main(sys.argv[2:]))' \
    "$folder" "$@"
