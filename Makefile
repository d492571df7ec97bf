PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test

demo: $(READY)
	$(BIN)/python examples/layered_model.py
	$(BIN)/python examples/learned_imaging.py

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
