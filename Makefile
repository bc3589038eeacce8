# A thin layer over CMake. Each target installs what it lacks; see tools/setup.sh.

export AWS_EC2_METADATA_DISABLED := true
export UCX_NET_DEVICES := lo
# The tests start hundreds of interpreters.
unexport PYTHONDONTWRITEBYTECODE

PREFIX ?= /usr/local
IN_VENV := PATH="$(CURDIR)/.venv/bin:$$PATH"
CONFIGURE := cmake -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo \
	-DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
C_FILES = $(shell find include src python tests bench examples -name '*.[ch]' -o -name '*.cu')

# The GPU targets use the wheel that python3 has installed, if it has one, and else the checkout.
WHEEL = $(shell python3 -m pip show tensorwell 2>/dev/null | grep ^Location | grep -vF "$(CURDIR)/python")
GPU_SETUP = $(if $(WHEEL),,$(MAKE) --no-print-directory all && tools/setup.sh test torch && $(IN_VENV))

.NOTPARALLEL:
.PHONY: all demo test sanitized test-c test-python test-torch test-cluster test-verbs test-power \
	test-outage test-vllm test-forks test-threads test-gpu fuzz lint format docs bench bench-load bench-rdma bench-server bench-cores bench-sync bench-remote bench-scan bench-tokens bench-media bench-images bench-shared bench-catalog bench-replay bench-manifests bench-history bench-fleet bench-gpu bench-dali wheel install clean

all:
	@tools/setup.sh build
	@test -f build/release/build.ninja || $(CONFIGURE) -B build/release
	@cmake --build build/release
	@ln -sf ../../build/release/tensorwell .venv/bin/
	@ln -sf ../../build/release/tensorwell ../../build/release/_native.abi3.so python/tensorwell/
	@echo "$(CURDIR)/python" > "$$(echo .venv/lib/python3*/site-packages)/tensorwell.pth"
	@tools/expose_entry_points.sh

demo: all
	@$(if $(DATA),,tools/setup.sh demo)
	@$(IN_VENV) python examples/demo.py $(if $(DATA),"$$DATA")

# The last two run side by side, once all that they share is there.
test: test-c all
	@tools/setup.sh model
	@OMP_NUM_THREADS=1 $(MAKE) --no-print-directory -o all test-torch >build/test-torch.log 2>&1 & \
		$(MAKE) --no-print-directory -o all -o sanitized test-python; status=$$?; \
		wait $$! || status=1; cat build/test-torch.log; exit $$status

# Warnings fail only CI, so that a newer compiler's do not stop a user's tests.
sanitized:
	@tools/setup.sh build test
	@$(CONFIGURE) -B build/sanitized -DTW_TESTS=ON -DTW_SANITIZE=address,undefined \
		-DCMAKE_C_FLAGS=$(if $(CI),-Werror)

test-c: sanitized
	@cmake --build build/sanitized
	ctest --test-dir build/sanitized --output-on-failure -j "$$(nproc)"

# The server's tests run it under the sanitizers too.
test-python: all sanitized
	@tools/setup.sh model
	@cmake --build build/sanitized --target cli fakes
	$(IN_VENV) pytest -q -n auto --maxprocesses 4 --dist loadfile \
		--ignore-glob '*/test_gpu_*' --ignore-glob '*/test_torch*' --ignore-glob '*/test_verbs*'

test-torch: all
	@$(IN_VENV) tools/with_cpu_torch.sh -m pytest -q tests/python/*/test_torch*.py

test-vllm: all
	$(IN_VENV) tools/with_vllm.sh -q tests/python/tensors/test_vllm.py

OUTAGE_SECONDS ?= 180
test-outage: all
	$(IN_VENV) OUTAGE_SECONDS=$(OUTAGE_SECONDS) tools/with_cpu_torch.sh -m pytest -q \
		tests/python/s3/test_torch_outage.py
	$(IN_VENV) OUTAGE_SECONDS=$(OUTAGE_SECONDS) pytest -q tests/python/s3/test_outages.py -k commits

test-cluster: all sanitized
	@tools/setup.sh cluster
	@cmake --build build/sanitized --target cli
	$(IN_VENV) pytest -q --ceph tests/python/store/test_shared*.py tests/python/store/test_postgres.py

test-verbs: all
	@tools/setup.sh test verbs
	$(IN_VENV) pytest -q tests/python/transfer/test_verbs.py

# ThreadSanitizer needs its addresses where it expects them, fails on UCX's hooks in libc, and can
# misread the size of a loaded library's thread-local memory.
test-threads: all
	@tools/setup.sh test
	@$(CONFIGURE) -B build/threads -DTW_TESTS=ON -DTW_SANITIZE=thread
	@cmake --build build/threads
	setarch -R ctest --test-dir build/threads --output-on-failure -j "$$(nproc)" -R '^test_'
	$(IN_VENV) SANITIZED_BUILD=build/threads UCX_MEM_EVENTS=n \
		TSAN_OPTIONS=halt_on_error=1:intercept_tls_get_addr=0 setarch -R pytest -q \
		$(addprefix tests/python/*/test_,s3_[abmor]*.py rdma.py shared*.py doctor.py mark.py)

FORKS ?= 500
test-forks: all
	@tools/setup.sh test
	$(IN_VENV) FORKS=$(FORKS) pytest -qs tests/python/store/test_fork.py -k random_points

POINTS ?= 120000
test-power: all
	@cmake --build build/release --target power_cuts
	build/release/tests/power/power_cuts $(POINTS)
	build/release/tests/power/power_cuts $$(($(POINTS) / 4)) 1000000

SECONDS ?= 600
fuzz:
	@tools/setup.sh build fuzz
	@$(CONFIGURE) -B build/fuzz -DCMAKE_C_COMPILER=clang -DTW_SANITIZE=fuzzer-no-link,address,undefined
	@cmake --build build/fuzz --target fuzz
	$(IN_VENV) python tests/fuzz/run.py $(SECONDS) $(TARGETS)

test-gpu:
	$(GPU_SETUP) python3 -m pytest -q tests/python/*/test_gpu_*.py

lint: sanitized
	@tools/setup.sh lint
	@echo clang-format && clang-format --dry-run -Werror $(C_FILES)
	@echo clang-tidy && printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -n 1 clang-tidy --quiet -p build/sanitized --extra-arg=-fno-caret-diagnostics
	$(IN_VENV) ruff format --check -q
	$(IN_VENV) ruff check -q
	$(IN_VENV) mypy

format:
	@tools/setup.sh lint
	@clang-format -i $(C_FILES)
	$(IN_VENV) ruff format -q

docs:
	@tools/setup.sh lint
	$(IN_VENV) python tools/python_reference.py
	$(IN_VENV) python bench/chart.py

bench: all
	@cmake --build build/release --target read_files fill_store
	$(IN_VENV) python bench/cpu.py
	$(IN_VENV) python bench/scale.py
	$(IN_VENV) python bench/growth.py
	$(IN_VENV) python bench/pruning.py
	@$(MAKE) --no-print-directory bench-server bench-remote bench-shared bench-rdma bench-replay \
		bench-cores bench-sync bench-fleet

bench-manifests: all
	@cmake --build build/release --target fill_store delay_proxy
	$(IN_VENV) python bench/manifests.py

bench-history: all
	@cmake --build build/release --target fill_store
	$(IN_VENV) python bench/history.py
	$(IN_VENV) BENCH_DIR=/dev/shm python bench/drives.py

bench-fleet: all
	@tools/setup.sh statistics
	$(IN_VENV) python bench/fleet.py

bench-server: all
	@tools/setup.sh bench
	@tools/conda_programs.sh peers minio-server seaweedfs garage
	@cmake --build build/release --target fill_store
	$(IN_VENV) python bench/server.py
	$(IN_VENV) python bench/server_limits.py

bench-cores: all
	@tools/setup.sh bench
	$(IN_VENV) python bench/server_cores.py

bench-sync: all
	@tools/conda_programs.sh peers minio-server seaweedfs garage
	@tools/conda_programs.sh clients awscli rclone s5cmd minio-client
	$(IN_VENV) python bench/sync.py

bench-remote: all
	@tools/conda_programs.sh peers minio-server seaweedfs garage
	@tools/conda_programs.sh loaders python=3.12 pytorch-cpu 'torchvision=*=cpu*' numpy pip
	@build/loaders/bin/pip install -q s3torchconnector==1.5.0 webdataset==1.0.2 litdata==0.2.76
	@cmake --build build/release --target read_files
	$(IN_VENV) PYTHONPATH=python build/loaders/bin/python bench/remote.py

bench-scan: all
	@tools/conda_programs.sh peers minio-server seaweedfs garage
	@tools/conda_programs.sh scan-peers python=3.12 pytorch-cpu 'torchvision=*=cpu*' numpy pip \
		datasets pyarrow zstandard s3fs
	@build/scan-peers/bin/pip install -q webdataset==1.0.2 litdata==0.2.76 datasets==5.2.0 aiobotocore
	@cmake --build build/release --target delay_proxy
	$(IN_VENV) HF_HUB_OFFLINE=1 PYTHONPATH=python build/scan-peers/bin/python bench/shards.py
	$(IN_VENV) HF_HUB_OFFLINE=1 PYTHONPATH=python build/scan-peers/bin/python bench/tables.py

bench-images: all
	@tools/setup.sh photos
	$(IN_VENV) python bench/image_kinds.py

bench-media: all
	@tools/setup.sh speech
	@tools/conda_programs.sh media-peers python=3.12 pytorch-cpu transformers numpy pip
	@build/media-peers/bin/pip install -q av soundfile soxr
	$(IN_VENV) PYTHONPATH=python build/media-peers/bin/python bench/audio.py
	$(IN_VENV) PYTHONPATH=python build/media-peers/bin/python bench/video.py

bench-tokens: all
	@tools/conda_programs.sh token-peers python=3.12 pytorch-cpu 'torchvision=*=cpu*' numpy pip \
		transformers pyarrow
	@build/token-peers/bin/pip install -q litdata==0.2.76
	$(IN_VENV) OMP_NUM_THREADS=1 PYTHONPATH=python build/token-peers/bin/python bench/tokens.py

bench-shared: all
	@tools/conda_programs.sh peers minio-server seaweedfs garage
	@cmake --build build/release --target fill_store delay_proxy
	$(IN_VENV) python bench/shared.py
	$(IN_VENV) python bench/mixing.py mix
	$(IN_VENV) python bench/mixing.py rate

# Filling 50 million objects takes about ten minutes and 24 GB. MILLIONS="0.5 5" is quicker.
bench-catalog: all
	@tools/setup.sh bench
	@tools/conda_programs.sh peers minio-server seaweedfs garage
	@cmake --build build/release --target fill_store
	$(IN_VENV) python bench/catalog.py writers
	$(IN_VENV) tools/with_cpu_torch.sh bench/catalog.py ranks
	$(IN_VENV) python bench/catalog.py sizes $(MILLIONS)

bench-load: all
	$(IN_VENV) python bench/load.py

bench-rdma: all
	@tools/setup.sh bench
	$(IN_VENV) BENCH_DIR=/dev/shm python bench/rdma.py cpu

bench-replay: all
	@cmake --build build/release --target replay_server
	$(IN_VENV) python bench/replay.py
	@tools/setup.sh model
	@tools/conda_programs.sh llama 'llama.cpp=*=cpu*'
	@tools/conda_programs.sh guidellm python=3.12 pytorch-cpu pip
	@build/guidellm/bin/pip install -q guidellm==0.8.1
	$(IN_VENV) python bench/replay_model.py build/smollm2.gguf
	$(IN_VENV) python bench/replay_peer.py

bench-gpu:
	$(if $(WHEEL),,$(MAKE) --no-print-directory all && cmake --build build/release --target delay_proxy)
	$(GPU_SETUP) python3 bench/gpu.py
	$(GPU_SETUP) python3 bench/images.py
	$(GPU_SETUP) python3 bench/video.py
	$(GPU_SETUP) python3 bench/tokens.py gpu
	$(GPU_SETUP) python3 bench/tokens.py llama
	$(GPU_SETUP) python3 bench/image_tables.py
	$(GPU_SETUP) python3 bench/weights.py
	$(GPU_SETUP) python3 bench/checkpoints.py
	$(GPU_SETUP) BENCH_DIR=/dev/shm python3 bench/rdma.py
	$(GPU_SETUP) python3 bench/mark.py

bench-dali: all
	@tools/setup.sh photos dali
	$(IN_VENV) python bench/dali.py

wheel:
	@tools/setup.sh build wheel
	rm -rf dist build/wheel
	$(IN_VENV) pip wheel -q --no-build-isolation --no-deps -w build/wheel .
	$(IN_VENV) auditwheel repair -w dist build/wheel/*.whl
	$(IN_VENV) tools/add_notices.sh dist/*.whl

install: all
	cmake --install build/release --prefix "$(PREFIX)"

clean:
	rm -rf build dist python/tensorwell/_native.abi3.so python/tensorwell/tensorwell python/*.dist-info
