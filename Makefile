# Short names for the presets in CMakePresets.json and the scripts in tools/.
#
#   make          build the library and the command, build/membound
#   make run      install what is missing, build, and time the main job on a generated model
#   make test     install what is missing, build, and run every test, also under sanitizers
#   make lint     install what is missing, and run the formatters, analysers and strict builds
#   make bench    run every benchmark
#   make clean    remove everything that these made

PYTHON ?= python3
JOBS ?= $(shell nproc)
export PYTHON JOBS

build = cmake --preset $(1) --log-level=WARNING >/dev/null && cmake --build --preset $(1) -j $(JOBS)
pip = .venv/bin/python -m pip --quiet --disable-pip-version-check
pytest = .venv/bin/python -m pytest -q -rs -n $(JOBS)

.PHONY: all run test lint bench clean needs-build needs-test needs-lint
.NOTPARALLEL:

all:
	@tools/install-packages --check build
	$(call build,release)

run: needs-build all
	build/membound bench
	@printf '%s\n' '' 'Now try a file of your own (.safetensors, .gguf, .npy or a model folder):' \
	  '  build/membound info FILE' \
	  '  build/membound gather FILE --tensor NAME --ids 0,1,2' \
	  '  build/membound --help'

test: needs-test .venv/tools-installed
	$(call build,test)
	ctest --preset test -j $(JOBS)
	MEMBOUND=build/membound $(pytest) tests/command tests/tools
	$(pip) install --no-build-isolation --no-deps --config-settings=build-dir=build/wheel .
	$(pytest) tests/python
	$(call build,sanitize)
	ctest --preset sanitize -j $(JOBS)
	MEMBOUND=build/sanitize/membound $(pytest) tests/command

lint: needs-lint .venv/tools-installed
	$(call build,gcc)
	$(call build,clang)
	tools/lint

bench: needs-build all
	build/membound bench all

clean:
	rm -rf build dist .venv .hypothesis .mypy_cache .pytest_cache .ruff_cache

needs-build needs-test needs-lint:
	@tools/install-packages $(@:needs-%=%)

.venv/tools-installed: tools/requirements.txt
	$(PYTHON) -m venv .venv
	$(pip) install -r $<
	@touch $@
