PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Pinned for development. The package itself takes any torch from 2.11 on.
TORCH := torch==2.13.0
export PATH := $(abspath $(BIN)):$(PATH):$(abspath $(VENV))/programs/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/ocgl demo

test: setup $(VENV)/.dev
	@.ci/install --optional chromium prometheus docker-compose kustomize
	$(BIN)/pytest $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

setup: $(VENV)/.ocgl
	@.ci/install redis-server

$(VENV)/.ocgl: pyproject.toml
	@echo "Installing ocgl, $(TORCH) and their Python packages into $(VENV)"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.ocgl
	@echo "Installing the test and lint tools into $(VENV)"
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	@touch $@
