PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEW_ENOUGH := import sys; sys.version_info >= (3, 15) or sys.exit("ehr-jax needs Python 3.15, \
and %s is %d.%d. %s" % (sys.executable, *sys.version_info[:2], sys.argv[1]))

.PHONY: install demo test lint pytest benchmarks

install: $(VENV)/installed

$(VENV)/installed: setup.cfg
	@$(PYTHON) -c '$(NEW_ENOUGH)' "Name a newer one: make PYTHON=python3.15"
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c '$(NEW_ENOUGH)' "Delete $(VENV), and run make again."
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

demo: install
	$(BIN)/python -m experiments.train --model=csrec --dataset=synthetic
	$(BIN)/python -m experiments.train --model=shgt --dataset=synthetic

test: install
	$(MAKE) --no-print-directory --jobs=2 lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

pytest: install
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

benchmarks: install
	$(BIN)/python -m pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks
