# A thin layer over CMake. Each target installs what it lacks; see tools/setup.sh.

export AWS_EC2_METADATA_DISABLED := true
export UCX_NET_DEVICES := lo

VENV := $(CURDIR)/.venv/bin
IN_VENV := PATH="$(VENV):$$PATH"
PREFIX ?= /usr/local
CONFIGURE := cmake -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo \
	-DPython_EXECUTABLE="$(VENV)/python"
C_FILES = $(shell find include src python tests bench examples -name '*.[ch]' -o -name '*.cu')

# The GPU targets use the checkout's build. With WHEEL=1 they use whatever python3 has installed.
GPU_PYTHON := $(if $(WHEEL),python3,"$(VENV)/python")
GPU_NEEDS := $(if $(WHEEL),,torch)

.PHONY: all demo test test-c test-python lint format wheel install bench torch test-gpu bench-gpu clean

all:
	@tools/setup.sh build
	@test -f build/release/build.ninja || $(CONFIGURE) -B build/release
	@cmake --build build/release
	@ln -sf ../../build/release/tensorwell .venv/bin/tensorwell
	@ln -sf ../../build/release/_native.abi3.so python/tensorwell/
	@echo "$(CURDIR)/python" > "$$(echo .venv/lib/python3*/site-packages)/tensorwell.pth"

demo: all
	@$(if $(DATA),,tools/setup.sh demo)
	@"$(VENV)/python" examples/demo.py $(if $(DATA),"$$DATA")

bench: all
	@cmake --build build/release --target read_files fill_store
	$(IN_VENV) python bench/cpu.py
	$(IN_VENV) python bench/scale.py

wheel:
	@tools/setup.sh build wheel
	rm -rf dist build/wheel
	$(IN_VENV) pip wheel -q --no-build-isolation --no-deps -w build/wheel --config-settings build-dir=build/wheel-cmake .
	$(IN_VENV) auditwheel repair -w dist build/wheel/*.whl

clean:
	rm -rf build dist python/tensorwell/*.so
