# Unless one is named, .ci/python picks a Python that the pinned torch has a wheel for.
PYTHON ?=
VENV ?= .venv
BIN := $(VENV)/bin
# Pinned for development; .ci/python knows where it runs. The package itself takes any torch from 2.11 on.
TORCH := torch==2.13.0
export PATH := $(abspath $(BIN)):$(PATH):$(abspath $(VENV))/programs/bin

# One pytest process for each core, each with whole files, since a file's tests share servers. More than four would
# only wait for each other's services.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The tests for everyday use: every layer once, without the kills, the cluster, the browser and the long streams.
QUICK := tests/schema tests/local tests/client tests/store/test_log.py tests/streams/test_table.py \
	tests/cli/test_load.py tests/service/test_routes.py \
	$(patsubst %,tests/model/test_%.py,graph invariants writes snapshot quality holding closed_form_arithmetic)

.PHONY: demo test quick lint setup

demo: setup
	$(BIN)/ocgl demo

test: setup $(VENV)/.dev
	@.ci/install --optional chromium prometheus docker-compose kustomize
	$(PYTEST) $(TESTS)

quick: setup $(VENV)/.dev
	$(PYTEST) $(QUICK)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

setup: $(VENV)/.ocgl
	@.ci/install redis-server

$(VENV)/.ocgl: pyproject.toml
	@python=$$(.ci/python $(PYTHON)) && \
		echo "Installing ocgl, $(TORCH) and their Python packages into $(VENV), with $$python" && \
		"$$python" -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable .
	@.ci/openmp $(BIN)/python
	@touch $@

$(VENV)/.dev: $(VENV)/.ocgl
	@echo "Installing the test and lint tools into $(VENV)"
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	@touch $@
