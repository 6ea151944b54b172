# Unless one is named, .ci/python picks a Python that the pinned torch has a wheel for.
PYTHON ?=
VENV ?= .venv
BIN := $(VENV)/bin
# Pinned for development; .ci/python knows where it runs. The package itself takes any torch from 2.11 on.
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
	@python=$$(.ci/python $(PYTHON)) && \
		echo "Installing ocgl, $(TORCH) and their Python packages into $(VENV), with $$python" && \
		"$$python" -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.ocgl
	@echo "Installing the test and lint tools into $(VENV)"
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	@touch $@
