PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: train test test-all lint bench

# For example: make train ARGS="model=cbow model.dim=300"
train: .venv/.train
	$(BIN)/firth train $(ARGS)

test: lint
	$(PYTEST) -m "not matrix and not network"

test-all: lint
	$(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# For example: make bench CORPUS=corpus.txt
bench: .venv/.dev
	$(BIN)/python -m benchmarks.word2vec $(if $(CORPUS),--corpus "$(CORPUS)")
	$(BIN)/python -m benchmarks.replicas $(if $(CORPUS),--corpus "$(CORPUS)")
	$(BIN)/python -m benchmarks.preparation $(if $(CORPUS),--corpus "$(CORPUS)")
	$(BIN)/python -m benchmarks.xlnet
	$(BIN)/python -m benchmarks.decoding

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Firth into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[eval]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Firth and its test tools into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.train
