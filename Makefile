# Short names for the presets in CMakePresets.json and the scripts in tools/.
#
#   make          build the library and the command, build/membound
#   make run      install what is missing, build, and time the main job on a generated model
#   make test     install what is missing, build, and run every test, also under sanitizers
#   make lint     install what is missing, and run the formatters, analysers and a strict clang build
#   make fuzz     fuzz each parser for ten minutes; docs/testing.md has ARGS
#   make faults   spoil every allocation, read and write in turn; the same page has ARGS
#   make bench    install the peers, and run every benchmark; docs/peers.md has ARGS and PEERS
#   make bench-files   time opening, converting, packing, saving and printing beside peers
#   make bench-growth  run each verb of the command at a usual size, and at ten times that
#   make bench-profiler  measure the profiler; docs/workloads.md has the sections for ARGS
#   make bench-tiering   measure `membound tier`; docs/tiering.md has the sections for ARGS
#   make bench-placement  score the placement planner, and time it; docs/placement.md has ARGS
#   make test-guests     run the tests that need another kernel, arm64 or AVX-512, in QEMU and Bochs
#   make test-emulated   run the tests of whole operations on the emulated x86 sets
#   make test-arm64      check the arm64 kernels on three emulated cores
#   make test-arm64-suite  cross-build the library, and run all the C tests in QEMU
#   make model-arm64     model the arm64 kernels' cycles with llvm-mca 19
#   make bench-layouts  time generated layouts and copies; LLAMA=path adds that peer
#   make bench-ranks    time two MPI ranks against one process, from C, Python and the command
#   make gpu      run every GPU test, compute-sanitizer and the GPU benchmarks; ARGS picks steps
#   make gpu-kit  build what that needs into build/gpu-kit, for a machine that cannot build it
#   make package  install what is missing, and put a wheel, an sdist, a tarball and a .deb in dist/
#   make clean    remove everything that these made

PYTHON ?= python3
JOBS ?= $(shell nproc)
PEERS ?= build/peers
export PYTHON JOBS
# Without kept bytecode, each process of a test would compile NumPy and PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX = $(CURDIR)/build/pycache
export PATH := $(PATH):$(CURDIR)/.venv/nvcc/nvidia/cu13/bin

build = cmake --preset $(1) --log-level=WARNING >/dev/null && cmake --build --preset $(1) -j $(JOBS)
pip = .venv/bin/python -m pip --quiet --disable-pip-version-check
uv = .venv/bin/uv pip install --quiet --cache-dir build/uv --python .venv/bin/python
pytest = .venv/bin/python -m pytest -q -rs -p no:cacheprovider -n $(JOBS)
# Python itself is not built with ASan, and frees little at exit. PyTorch's exceptions need the C++
# library to be there when ASan starts.
with_asan = LD_PRELOAD="$$(cc -print-file-name=libasan.so) libstdc++.so.6" PYTHONMALLOC=malloc \
            ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:handle_sigbus=0
extension_tests = $(addprefix tests/python/test_,arrays.py engram.py errors.py files.py layouts.py \
                                                 lifetime.py)

.PHONY: all run test lint bench bench-layouts package clean needs-run needs-test needs-lint needs-package
.PHONY: gpu gpu-kit bench-profiler test-guests needs-guests test-arm64 test-arm64-suite model-arm64 needs-arm64
.PHONY: test-emulated build-test build-sanitize test-plain test-packages test-sanitized lint-c

all:
	@tools/install-packages --check build
	$(call build,release)

run: needs-run
	$(call build,release)
	build/membound bench
	@printf '%s\n' '' 'Now try a file of your own (.safetensors, .gguf, .npy or a model folder):' \
	  '  build/membound info FILE' \
	  '  build/membound gather FILE --tensor NAME --ids 0,1,2' \
	  '  build/membound --help'

# The parts share no files, so `make -j` may run them side by side.
test: test-plain test-packages test-sanitized test-faults test-fuzz test-arm64

# The packages are built from copies of the source. With each copy's objects in its own build/, they
# compile as this one's did, and so come from the cache.
test-packages build-test: export CMAKE_C_COMPILER_LAUNCHER = ccache
test-packages build-test: export CC := $(CC)
test-packages build-test: export CCACHE_DIR = $(CURDIR)/build/ccache
test-packages build-test: export CCACHE_BASEDIR = /
test-packages build-test: export MEMBOUND_CUDA_CACHE = $(CURDIR)/build/ccache/fatbins
test-packages: export SKBUILD_BUILD_DIR = build

build-test build-sanitize: .venv/nvcc-found | needs-test
	$(call build,$(@:build-%=%))

test-plain: build-test .venv/tools-installed
	ctest --preset test -j $(JOBS)
	MEMBOUND=build/membound $(pytest) tests/command tests/tools tests/profiler
	PYTHONPATH=build/python $(pytest) tests/python tests/peers

test-packages: build-test .venv/tools-installed
	packaging/build
	$(pytest) tests/packaging

test-sanitized: build-sanitize .venv/tools-installed
	ctest --preset sanitize -j $(JOBS)
	MEMBOUND=build/sanitize/membound $(pytest) tests/command
	$(with_asan) PYTHONPATH=build/sanitize/python $(pytest) -n 0 $(extension_tests)

.PHONY: faults test-faults
test-faults: build-test .venv/tools-installed
	.venv/bin/python -m tests.faults --quick

faults: build-test .venv/tools-installed
	cmake --build build -j $(JOBS) --target race_crowd
	.venv/bin/python -m tests.faults --races $(ARGS)

.PHONY: bench-files bench-growth
bench-files bench-growth: build-test .venv/tools-installed
	.venv/bin/python -m $(subst -,.,$@) $(ARGS)

.PHONY: fuzz test-fuzz needs-fuzz
campaign = .venv/bin/python -m tests.fuzz.campaign
test-fuzz: build-sanitize .venv/tools-installed
	$(campaign) build/sanitize --runs 2500

fuzz: needs-test needs-fuzz .venv/tools-installed
	$(call build,fuzz)
	$(campaign) build/fuzz $(ARGS)

lint: lint-c .venv/tools-installed
	tools/lint python

lint-c: .venv/nvcc-found | needs-lint
	$(call build,clang)
	tools/lint c

bench: needs-test $(filter build/peers/installed,$(PEERS)/installed)
	cmake --preset release -B build/bench --log-level=WARNING -DMEMBOUND_PYTHON=ON \
	  -DPython_EXECUTABLE="$$(cd $(PEERS) && pwd)/bin/python" >/dev/null
	cmake --build build/bench -j $(JOBS)
	$(if $(ARGS),,build/bench/membound bench all)
	$(if $(ARGS),,$(PEERS)/bin/python -m bench.peers.engram)
	$(PEERS)/bin/python -m bench.peers \
	  $(or $(ARGS),--json build/bench/peers.json --chart build/bench/peers.svg)

bench-profiler: needs-test needs-guests .venv/tools-installed
	$(call build,release)
	cmake --build build -j $(JOBS) --target workload workload-counted stepper trace-maker
	.venv/bin/python -m bench.profiler $(ARGS)

.PHONY: bench-tiering
bench-tiering: needs-test needs-guests .venv/tools-installed
	$(call build,release)
	cmake --build build -j $(JOBS) --target workload
	.venv/bin/python -m bench.tiering $(ARGS)

.PHONY: bench-placement
bench-placement: needs-test .venv/tools-installed
	$(call build,release)
	cmake --build build -j $(JOBS) --target workload workload-counted planner-speed
	.venv/bin/python -m bench.placement $(ARGS)

test-guests: needs-test needs-guests needs-arm64 .venv/tools-installed
	$(call build,test)
	cmake --build build -j $(JOBS) --target workload
	.venv/bin/python -m pytest -q -rs tests/guests

test-emulated: build-test
	cmake --build build -j $(JOBS) --target emulated_tests

# Only Debian and Ubuntu package the C library that the cross compiler needs.
test-arm64: | needs-arm64
	@if command -v aarch64-linux-gnu-gcc >/dev/null && command -v qemu-aarch64 >/dev/null; then set -ex; \
	  cmake -S tests/arm64 -B build/arm64 -G Ninja --log-level=WARNING -DMEMBOUND_QUICK_KERNELS=ON >/dev/null; \
	  cmake --build build/arm64 -j $(JOBS); \
	  ctest --test-dir build/arm64 -j $(JOBS) --output-on-failure; \
	else echo 'skipped: the checks for arm64 need aarch64-linux-gnu-gcc and qemu-aarch64'; fi

.PHONY: bench-ranks
bench-ranks: build-test .venv/tools-installed
	.venv/bin/python -m bench.ranks $(ARGS)

test-arm64-suite: needs-test needs-guests needs-arm64 .venv/tools-installed
	.venv/bin/python -m pytest -q -rs tests/guests/test_arm64_suite.py

model-arm64: needs-arm64
	cmake -S tests/arm64 -B build/arm64-model -G Ninja --log-level=WARNING >/dev/null
	cmake --build build/arm64-model -j $(JOBS) --target one_call
	$(PYTHON) -m bench.model_arm64 build/arm64-model/one_call $(ARGS)

bench-layouts: build-test .venv/tools-installed
	.venv/bin/python -m bench.layouts $(if $(LLAMA),--llama "$(LLAMA)") $(ARGS)

gpu-kit: build-test .venv/tools-installed
	tools/gpu pack

# A kit with no build beside it was brought from elsewhere.
gpu: $(if $(wildcard build/CMakeCache.txt),gpu-kit,$(if $(wildcard build/gpu-kit),,gpu-kit))
	tools/gpu run $(ARGS)

build/peers/installed: bench/peers/install bench/peers/requirements.txt
	bench/peers/install $(@D)
	@touch $@

package: .venv/nvcc-found
	$(call build,release)
	packaging/build

clean:
	rm -rf build dist .venv .hypothesis .mypy_cache .pytest_cache .ruff_cache

# Each also asks for what the whole goal needs, so that a user without root gets one command to run.
needs-run needs-test needs-lint needs-package needs-guests needs-arm64 needs-fuzz:
	@tools/install-packages $(@:needs-%=%) $(patsubst test,test arm64,$(filter test lint,$(MAKECMDGOALS)))

.venv/packagers-installed: packaging/requirements.txt | needs-package
	$(PYTHON) -m venv .venv
	$(pip) install -r $<
	@touch $@

.venv/nvcc-found: tools/nvcc-requirements.txt .venv/packagers-installed
	command -v nvcc >/dev/null || test -x /usr/local/cuda/bin/nvcc || \
	  $(pip) install --upgrade --target .venv/nvcc -r $<
	@touch $@

# Most of PyTorch is never imported, so it is not compiled ahead. With UV=1, uv unpacks it in half
# of pip's time. That is not the default, since uv ignores pip's choice of index.
.venv/tools-installed: tools/requirements.txt .venv/packagers-installed
	$(if $(UV),$(pip) install uv && $(uv) -r $< ||) $(pip) install --no-compile -r $<
	@touch $@
