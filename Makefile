# Every target sets up what it needs. Run `make help` for the list.

PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
VENV := .venv/.installed
# Tests mostly wait, so more workers than cores pays. They share one API server, and the unit tests go last.
WORKERS ?= 4
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

.DEFAULT_GOAL := help
.PHONY: help venv demo sandbox sandbox-empty sandbox-down test test-slow unit lint format generate lock

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{printf "  %-14s %s\n", $$1, $$2}'

venv: $(VENV) ## Install Fixpoint and its development tools into .venv

demo: $(VENV) ## Crash the operator in mid-charge and see what the target saw; needs no cluster
	@$(BIN)/python -m hack.demo

sandbox: $(VENV) ## Leave an API server, a billing API and the operator running
	@$(BIN)/python -m hack.sandbox up

sandbox-empty: $(VENV) ## Start the sandbox anew with only an API server and a billing API, for the tutorial
	@$(BIN)/python -m hack.sandbox empty

sandbox-down: $(VENV) ## Stop the sandbox and delete its data
	@$(BIN)/python -m hack.sandbox down

test: $(VENV) ## Run the tests against real servers, except the long ones; ARGS go to pytest
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV) ## Run the long tests: hundreds of effects through many kills
	$(PYTEST) -m slow $(ARGS)

unit: $(VENV) ## Run the tests that need no server
	$(BIN)/pytest tests/unit $(ARGS)

lint: $(VENV) ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV) ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: $(VENV) ## Regenerate the files that come from the models
	$(BIN)/python -m hack.generate

lock: | $(BIN)/uv ## Pin dependencies in requirements/; ARGS=--upgrade takes the newest
	$(LOCK) --extra all --extra dev --output-file requirements/dev.txt $(ARGS)
	$(LOCK) --extra all --constraint requirements/dev.txt --output-file requirements/runtime.txt

$(VENV): requirements/dev.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements/dev.txt --editable .
	@touch $@

$(BIN)/uv:
	$(if $(PYTHON),,$(error Fixpoint needs Python 3.11 or later. Name one with `make PYTHON=/path/to/python`))
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements/dev.txt uv

include $(wildcard hack/*.mk)
