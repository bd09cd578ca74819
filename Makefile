# Meson does the building; scripts/ installs what is missing.
#
#   make         build/rankwire
#   make demo    train the example on this machine
#   make test    every test but the slow ones
#   make test-slow  those that wait for minutes, with torchrun beside them
#   make test-releases  those that depend on PyTorch's release, with the oldest and the newest
#   make test-frameworks  vLLM, Hugging Face, JAX and the rest, with a real model
#   make test-rdma  the fabric, on emulated hosts with Soft-RoCE; RDMA="-k ..." narrows it
#   make chaos   1,000 launches with a random fault, 1,000 that lose their first host; CHAOS=--help for more
#   make hangs   200 random hangs and 200 healthy jobs; HANGS=--help for more
#   make wheel   dist/rankwire-*.whl, for systems like this one
#   make dist    a release in dist/: the sdist, and wheels and tarballs for x86-64 and aarch64
#   make test-dist  that release, on glibc 2.28 without root, and on an emulated Arm processor
#   make gpu-kit dist/gpu-kit/, which checks rankwire on a GPU machine without a network
#   make bench   speeds, beside the peers'; BENCH=... names some
#   make fuzz    fuzz each parser for FUZZ_SECONDS; FUZZ=... names the targets
#   make interface  list new flags, fields and the like among those that must stay
#   make flags   write docs/flags.md from the option table
#   make lint    formatters and linters
#
# PYTHON=...  a Python that has PyTorch, in place of the cached environment
# BUILD=...   another build folder, and SETUP=... options for its `meson setup`
# TESTS=...   arguments for pytest, and JOBS=... how many at once

BUILD ?= build
SETUP ?=
TESTS ?= tests/e2e
MARKS ?= not slow and not frameworks and not rdma
# Many tests mostly wait, so run more than there are processors.
JOBS ?= $(shell n=$$(nproc); echo $$((n < 6 ? n + 2 : 8)))
FUZZ ?= $(notdir $(wildcard tests/fuzz/inputs/*))
FUZZ_SECONDS ?= 60
FUZZ_OPTIONS ?= -max_total_time=$(FUZZ_SECONDS)
export PYTHON

.PHONY: all demo wheel dist gpu-kit test test-dist test-slow test-releases test-frameworks test-rdma chaos hangs bench fuzz interface flags lint clean

all:
	@scripts/need-packages build
	@test -e $(BUILD)/build.ninja || meson setup $(BUILD) $(SETUP)
	@ninja -C $(BUILD)

demo: all
	@python=$$(scripts/need-python torch) && \
	ranks=$$($(BUILD)/rankwire plan --json | grep -q '"gloo"' && echo 2 || echo auto) && set -x && \
	PYTHON_EXEC=$$python $(BUILD)/rankwire run --standalone --nproc-per-node $$ranks examples/train.py

wheel:
	@scripts/need-packages build
	@tools=$$(scripts/need-python tools) && $$tools -m pip wheel --no-deps --wheel-dir dist .

dist:
	@packaging/release

gpu-kit:
	@packaging/gpu-kit/assemble dist/gpu-kit

test: all
	@scripts/need-packages test
	@test -e $(BUILD)/tests/unit/test_base || meson setup --reconfigure $(BUILD)
	meson test -C $(BUILD) --print-errorlogs
	@tools=$$(scripts/need-python tools) && python=$$(scripts/need-python torch) && \
	RANKWIRE=$(abspath $(BUILD))/rankwire PYTHON=$$python $$tools -m pytest -n $(JOBS) --dist=worksteal \
	    -m '($(MARKS)) and not dist' $(TESTS)

test-slow:
	@$(MAKE) test MARKS=slow

test-releases:
	@for release in oldest newest; do python=$$(scripts/need-python torch-$$release) && \
	    $(MAKE) test MARKS=releases JOBS=2 PYTHON=$$python || exit; done

# One at a time: each starts several copies of a framework.
test-frameworks:
	@$(MAKE) test MARKS=frameworks JOBS=0

# One at a time, on hosts that boot once and take all processors.
test-rdma: all
	@scripts/need-packages rdma
	@tools=$$(scripts/need-python tools) && python=$$(scripts/need-python torch) && \
	RANKWIRE=$(abspath $(BUILD))/rankwire PYTHON=$$python \
	timeout --foreground 30m $$tools -m pytest -m rdma tests/e2e/rdma $(RDMA)

test-dist: dist
	@scripts/need-packages build
	@scripts/need-packages test
	@tools=$$(scripts/need-python tools) && $$tools -m pytest -m dist tests/e2e/release $(DIST)

chaos: all
	@scripts/need-packages test
	@tools=$$(scripts/need-python tools) && \
	RANKWIRE=$(abspath $(BUILD))/rankwire PYTHONPATH=tests/e2e $$tools -m hardening.chaos $(CHAOS)

hangs: all
	@scripts/need-packages test
	@tools=$$(scripts/need-python tools) && python=$$(scripts/need-python torch) && \
	RANKWIRE=$(abspath $(BUILD))/rankwire PYTHON=$$python PYTHONPATH=tests/e2e \
	$$tools -m hangs.trials $(HANGS)

bench: all
	@scripts/need-packages test
	@ninja -C $(BUILD) bench-programs
	@python=$$(scripts/need-python torch) && \
	RANKWIRE=$(abspath $(BUILD))/rankwire PYTHON=$$python PYTHONPATH=tests/e2e \
	$$python bench/run.py $(BENCH)

fuzz:
	@scripts/need-packages build
	@scripts/need-packages fuzz
	@test -e build-fuzz/build.ninja || CC=clang meson setup build-fuzz \
	    -Dfuzz=true -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1
	@ninja -C build-fuzz $(FUZZ:%=tests/fuzz/fuzz_%)
	@printf '%s\n' $(FUZZ) | xargs -P $$(nproc) -I @ tests/fuzz/run build-fuzz @ $(FUZZ_OPTIONS)

interface: all
	@scripts/need-packages test
	@tools=$$(scripts/need-python tools) && python=$$(scripts/need-python torch) && \
	PYTHON=$$python PYTHONPATH=tests/e2e $$tools -m compatibility.record $(abspath $(BUILD))/rankwire

flags: all
	$(BUILD)/rankwire --print-flags >docs/flags.md

lint: all
	@scripts/need-packages lint
	scripts/lint $(BUILD)

clean:
	rm -rf $(BUILD)
