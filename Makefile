# Every target sets up what it needs in .venv, with the tested pair from constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint test-bounds test-oldest-triton bench gpu-check

demo: .venv/examples.installed
	$(BIN)/python -m examples.copy

test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/dev.installed .venv/jax.installed
	$(BIN)/python -m pytest bench

# Uses the Python it is given, and installs nothing.
gpu-check:
	$(PYTHON) -m bench.gpu_check

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	touch $@
