PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without bytecode, every process pays seconds to import JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(BIN)/jaxdet-input demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing the dependencies, which takes a minute or two."
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,examples,gcs]'
	touch $@
