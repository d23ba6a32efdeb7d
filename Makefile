PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock --editable
# One thread for each test process, as there is a process for each core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-heavy lint lock

demo: .venv/has-torch
	$(BIN)/overt run --model HuggingFaceTB/SmolLM2-135M-Instruct --tasks starter --output runs/demo

test: .venv/has-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/has-dev
	$(PYTEST) -m slow

# The test files that do more under OVERT_TEST_HEAVY, such as the published results in full.
# They run in one process, as most already use every core.
test-heavy: .venv/has-dev
	@test -n "$$OVERT_DATA_DIR" || { echo "Set OVERT_DATA_DIR to the benchmark files"; exit 1; }
	OVERT_TEST_HEAVY=1 $(BIN)/python -m pytest $$(grep -rl OVERT_TEST_HEAVY tests --include 'test_*.py')

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lock is a constraints file, so pip takes the build of torch that suits the machine.
lock:
	$(PYTHON) -m venv --clear .venv-lock
	.venv-lock/bin/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	.venv-lock/bin/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
	rm -r .venv-lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Overt needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml requirements.lock | $(BIN)/python
	@echo "Installing Overt with its $* extra into .venv"
	$(INSTALL) '.[$*]'
	@touch $@
