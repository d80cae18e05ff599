PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# libtpu queries a cloud metadata server when JAX starts, so it stays out of $(VENV).
TPU_VENV ?= .venv-tpu
# So does TensorFlow, so that `make test` shows that nothing needs it.
TF_VENV ?= .venv-tf

# Without bytecode, every process pays seconds to import JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tf lint tpu-check

demo: $(VENV)/.installed
	$(BIN)/jaxdet-input demo

# Tests that share a fixture or a compiled pipeline are in one xdist_group, and so in one worker.
test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

# Fails if TensorFlow does not load, since pytest then has no test to run.
test-tf: $(TF_VENV)/.installed
	$(TF_VENV)/bin/pytest -q tests/test_tf_data.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	shellcheck -x -P SCRIPTDIR .ci/run tpu_scripts/*.sh tpu_scripts/worker/*.sh

tpu-check: $(TPU_VENV)/.installed
	tpu_scripts/compile_check.sh $(TPU_VENV)/bin/python

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing the dependencies, which takes a minute or two."
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,examples,gcs]'
	touch $@

$(TPU_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TPU_VENV)
	@echo "Installing the dependencies and the TPU compiler, which takes a few minutes."
	$(TPU_VENV)/bin/pip install -q -c constraints.txt -e '.[tpu]'
	touch $@

$(TF_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TF_VENV)
	@echo "Installing the dependencies and TensorFlow, which takes a few minutes."
	$(TF_VENV)/bin/pip install -q -c constraints.txt -e . pytest scipy tensorflow-cpu==2.22.0
	touch $@
