#!/usr/bin/env bash
# Installs what a make target lacks, and says what it installs.
# usage: setup.sh build|demo|test|cluster|verbs|fuzz|model|bench|speech|statistics|photos|dali|torch|lint|wheel...
set -euo pipefail
cd "$(dirname "$0")/.."

system=()
python=()
for group in "$@"; do
    case $group in
    build)
        system+=(gcc libc6-dev cmake ninja-build pkg-config python3-dev python3-venv libsqlite3-dev
            liburing-dev libisal-dev libssl-dev libjansson-dev libdlpack-dev libexpat1-dev
            libmicrohttpd-dev libarchive-dev libcurl4-openssl-dev libinih-dev libjpeg-dev
            libspng-dev libwebp-dev zlib1g-dev libcsv-dev libhwloc-dev libjsmn-dev libucx-dev libzstd-dev
            libgnutls28-dev libpq-dev libavformat-dev libswresample-dev libswscale-dev
            libffmpeg-nvenc-dev)
        mapfile -t -O "${#python[@]}" python < <(grep -o 'nvidia-[^"]*==[^"]*' pyproject.toml)
        python+=(numpy)
        ;;
    demo) system+=(dataset-fashion-mnist) ;;
    test)
        system+=(libcmocka-dev dataset-fashion-mnist openssl chromium iproute2 abigail-tools
            nginx-light postgresql pgbouncer)
        # s3fs needs an older boto3 than the latest, and pip does not find one that fits by itself.
        python+=(pytest pytest-xdist hypothesis boto3==1.43.117 aiobotocore==3.10.0 s3fs==2026.9.0 awscrt
            pyarrow prometheus-client pillow safetensors ml_dtypes jax zstandard webdataset tokenizers
            av)
        ;;
    cluster) system+=(ceph-mon ceph-osd radosgw) ;;
    verbs) system+=(qemu-system-x86 busybox-static kmod) ;;
    fuzz) system+=(clang libclang-rt-dev) ;;
    model) python+=(gguf huggingface_hub safetensors ml_dtypes) ;;
    bench) system+=(wrk nginx-light ucx-utils postgresql) ;;
    speech) system+=(espeak-ng) ;;
    statistics) python+=(statsmodels diptest) ;;
    dali) python+=(nvidia-dali-cuda130 nvidia-nvjpeg) ;;
    photos) python+=(scikit-image) ;;
    torch) python+=(torch torchvision scikit-image transformers accelerate) ;;
    lint)
        system+=(libcmocka-dev clang-format clang-tidy)
        python+=(ruff==0.17.8 mypy==2.5.0)
        ;;
    wheel)
        system+=(patchelf)
        # Later releases of auditwheel need a newer patchelf than Debian 12's.
        python+=(scikit-build-core auditwheel==6.4.2 wheel)
        ;;
    *) echo "setup.sh: no group $group" >&2 && exit 2 ;;
    esac
done

if command -v dpkg-query >/dev/null; then
    missing=()
    for package in "${system[@]}"; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    if ((${#missing[@]})); then
        echo "Installing with apt: ${missing[*]}"
        apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
        ((EUID == 0)) || apt=(sudo "${apt[@]}")
        "${apt[@]}" update
        "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
    fi
else
    echo "This is not Debian or Ubuntu. If the build fails, install what they call: ${system[*]}"
fi

if [[ ! -x .venv/bin/pip ]]; then
    echo "Creating a virtual environment in .venv"
    "${PYTHON:-python3}" -m venv .venv
fi
touch .venv/installed
missing=()
for package in "${python[@]}"; do
    grep -qxF "$package" .venv/installed || missing+=("$package")
done
if ((${#missing[@]})); then
    echo "Installing into .venv: ${missing[*]}"
    .venv/bin/pip install -q --disable-pip-version-check "${missing[@]}"
    printf '%s\n' "${missing[@]}" >>.venv/installed
fi
