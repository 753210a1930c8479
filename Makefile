# Every target sets up what it needs in .venv, with the tested versions from constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet -n 2 --dist worksteal

.PHONY: demo test lint test-bounds test-torch test-oldest-triton test-gpu-check bench gpu-check

demo: .venv/examples.installed
	$(BIN)/python -m examples.copy

test: .venv/dev.installed
	$(PYTEST)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# A generic processor also takes the narrow vectors that machines without AVX-512 use.
# One process, as a second would compile the same kernels again.
test-bounds: .venv/dev.installed
	NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic $(PYTEST) -n 0 -k 'not triton' \
		tests/cpu tests/*/test_against_reference.py tests/rnn/test_streaming.py

# `make test-torch TORCH=2.11.0` runs what depends on torch's version, in an environment of its own.
# Without TORCH it takes the newest that pip offers. TESTS takes other arguments for pytest.
TESTS ?= -k 'not triton' tests/reference tests/functional tests/memory tests/rnn tests/workflows \
	tests/stored tests/cpu/test_pool.py tests/test_state.py --ignore tests/rnn/test_footprint.py
test-torch: BIN := .venv-torch-$(or $(TORCH),newest)/bin
test-torch:
	$(PYTHON) -m venv $(dir $(BIN))
	$(INSTALL) --no-compile --upgrade 'torch$(if $(TORCH),==$(TORCH))' \
		$(shell grep ^numba constraints.txt) --editable '.[test]'
	$(BIN)/python -c 'import torch; print("torch", torch.__version__)'
	$(PYTEST) $(TESTS)

test-oldest-triton: .venv/dev.installed
	$(INSTALL) --no-deps --upgrade --target .venv/triton-3.6 triton==3.6.0
	PYTHONPATH=.venv/triton-3.6 $(PYTEST) tests/gpu --ignore tests/gpu/test_gpu_check.py

test-gpu-check: .venv/dev.installed
	$(BIN)/python bench/gpu_check.py --rehearse --out .venv/rehearsal.json

bench: .venv/dev.installed .venv/jax.installed
	$(BIN)/python -m pytest bench

# Uses the Python it is given, and installs nothing.
gpu-check:
	$(PYTHON) bench/gpu_check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	touch $@
