PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint docs lab test-real test-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/kvdoctor demo

test: $(INSTALLED)
	$(BIN)/python -m pytest --quiet --numprocesses=auto

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/kvdoctor explain --markdown > docs/checks.md

lab:
	PYTHON=$(PYTHON) scripts/install-lab

# Options and test files go in REAL_ARGS.
test-real: $(INSTALLED) lab
	scripts/in-lab $(BIN)/python -m pytest -o testpaths=tests/real --durations=10 $(REAL_ARGS)

# Runs from the checkout in $(PYTHON), such as an engine's own: docs/probes.md lists what that needs.
test-gpu:
	$(PYTHON) -m pytest tests/gpu
	PYTHONPATH=. $(PYTHON) benchmarks/gpu_copy.py
