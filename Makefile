RECENT_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
ifndef PYTHON
PYTHON := $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name $(RECENT_ENOUGH) 2>/dev/null && echo $$name && exit; done; echo python3)
endif
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
BENCHMARKS ?= check scale logs agent tui forecast false_alarms incidents cluster fleet

.PHONY: install demo test lint docs catalogue lab bench test-real test-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) $(RECENT_ENOUGH) || { echo "kvdoctor needs Python 3.11 or newer: make PYTHON=/path/to/python" >&2; exit 1; }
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
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED)
	$(BIN)/kvdoctor explain --markdown > docs/checks.md

catalogue: $(INSTALLED)
	$(BIN)/python scripts/build_catalogue.py

lab:
	PYTHON=$(PYTHON) scripts/install-lab

# Options and test files go in REAL_ARGS.
test-real: $(INSTALLED) lab
	scripts/in-lab $(BIN)/python -m pytest -o testpaths=tests/real -rfEs --durations=10 $(REAL_ARGS)

# A miss fails the target, after the remaining benchmarks have run. Only cluster and fleet need the lab.
bench: $(INSTALLED) $(if $(filter cluster fleet,$(BENCHMARKS)),lab)
	@missed=; for name in $(BENCHMARKS); do \
		printf '\n== %s\n' $$name; $(BIN)/python -m benchmarks.$$name || missed="$$missed $$name"; \
	done; test -z "$$missed" || { echo "Missed or failed:$$missed"; exit 1; }

# Runs from the checkout in $(PYTHON), such as an engine's own: docs/probes.md lists what that needs.
test-gpu:
	$(PYTHON) -m pytest tests/gpu
	$(PYTHON) -m benchmarks.gpu_copy
