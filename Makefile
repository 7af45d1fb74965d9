PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One example uses cobra. It is installed apart from its needs, or it would hold all tests to pandas 2.
COBRA := cobra==0.32.1
COBRA_NEEDS := appdirs depinfo future httpx optlang pydantic python-libsbml ruamel.yaml
# S3's clients accept few versions of each other, and pip takes many minutes to find a set that fits.
S3_CLIENTS := aiobotocore==3.10.0 boto3==1.43.117 botocore==1.43.117 fsspec==2026.9.0 s3fs==2026.9.0
LOWEST_S3_CLIENTS := aiobotocore==2.21.1 boto3==1.37.1 botocore==1.37.1
PINS ?= $(S3_CLIENTS)
EXTRAS ?= test,lint
# PyTorch is pinned for the tests alone, so that they do not change with each of its releases.
TORCH := torch==2.13.0
PYTEST := $(BIN)/python -m pytest --dist worksteal
# The tests start hundreds of processes, and each would compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-system test-queues test-all test-lowest test-memory test-chaos lint docs bench clean

demo: $(VENV)/.installed
	$(BIN)/shoal demo

test: $(VENV)/.installed-dev
	$(PYTEST) --ignore tests/system -m "not slow" -n auto --maxprocesses 4 $(ARGS)

# Many of these wait for the processes that they start, so three run at once even on two cores.
test-slow: $(VENV)/.installed-dev
	$(PYTEST) --ignore tests/system -m slow -n 3 $(ARGS)

# Real Slurm, network namespaces and speech models. These mostly wait, so three run at once.
test-system: $(VENV)/.installed-all
	$(PYTEST) tests/system -m "not long" -n 3 $(ARGS)

# The long forms of the tests on real batch systems.
test-queues: $(VENV)/.installed-all
	$(PYTEST) tests/system -m long -n 2 $(ARGS)

# It installs first, since some tests are skipped without PyTorch, safetensors and soundfile.
test-all: $(VENV)/.installed-all
	$(MAKE) --jobs 1 --keep-going test test-slow test-system

# The tests, in an environment of their own with the lowest versions that pyproject.toml allows.
test-lowest:
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-lowest/kernels $(MAKE) test test-slow \
		VENV=.venv-lowest EXTRAS=test PINS="$(LOWEST_S3_CLIENTS) $$($(PYTHON) tests/lowest.py)"

# Kernels with every index checked, and with freed memory overwritten.
test-memory: $(VENV)/.installed-dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels PYTHONMALLOC=debug \
		$(PYTEST) tests/tasks -n auto $(ARGS)

# The long form of the test that kills workers and drivers.
test-chaos: $(VENV)/.installed-dev
	SHOAL_CHAOS_ROUNDS=50 $(BIN)/python -m pytest tests/contract/test_chaos.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy shoal
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --keep-going --fresh-env docs build/docs
	@echo "The manual is at build/docs/index.html"

# `make bench ARGS="graphs factors"` runs some of them. Peers install into .peers/.
bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) .venv-lowest .peers build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "shoal needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]' $(PINS) $(COBRA_NEEDS)
	$(BIN)/python -m pip install --quiet --no-deps $(COBRA)
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	@touch $@ $(VENV)/.installed

# uv takes seconds over these 200 packages, and pip minutes. PyTorch is left to pip, whose settings
# may point at a build without CUDA.
$(VENV)/.installed-all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --no-compile uv $(TORCH) $(COBRA)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test,lint,docs,speech]' \
		$(TORCH) $(PINS) $(COBRA_NEEDS)
	@touch $@ $(VENV)/.installed $(VENV)/.installed-dev $(VENV)/.installed-docs
