PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test peers

demo: $(READY)
	$(BIN)/python examples/layered_model.py
	$(BIN)/python examples/learned_imaging.py

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# The solvers that benchmarks/race.py compares with, in an environment of their own.
peers:
	$(CONDA) create --yes --prefix ./.peers --override-channels --channel conda-forge python=3.11 scipy mkl python-mumps pip
	if command -v nvidia-smi; then .peers/bin/pip install "nvmath-python[cu12]"; fi

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
