PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: train test test-all test-gpu lint bench notebooks

# For example: make train ARGS="model=cbow model.dim=300"
train: .venv/.train
	$(BIN)/firth train $(ARGS)

test: lint
	$(PYTEST) -m "not matrix and not network"

test-all: lint
	$(PYTEST)

test-gpu: .venv/.dev
	$(BIN)/pytest -m cuda -rs tests/gpu

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# For example: make bench CORPUS=corpus.txt DEVICE=cuda
bench: ON_CORPUS = $(if $(CORPUS),--corpus "$(CORPUS)")
bench: ON_DEVICE = $(if $(DEVICE),--device $(DEVICE))
bench: .venv/.dev
	rm -f runs/benchmarks.json
	$(BIN)/python -m benchmarks.word2vec $(ON_CORPUS) $(ON_DEVICE)
	$(BIN)/python -m benchmarks.subwords $(ON_CORPUS)
	$(BIN)/python -m benchmarks.command $(ON_CORPUS)
	$(BIN)/python -m benchmarks.run $(ON_CORPUS)
	$(BIN)/python -m benchmarks.preparation $(ON_CORPUS)
	$(BIN)/python -m benchmarks.queries $(ON_CORPUS)
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.xlnet $(ON_DEVICE)
	$(BIN)/python -m benchmarks.rotary $(ON_DEVICE)
	$(BIN)/python -m benchmarks.speedrun
	$(BIN)/python -m benchmarks.decoding $(ON_DEVICE)
	$(BIN)/python -m benchmarks.softmax $(ON_DEVICE)
	$(BIN)/python -m benchmarks.vocabulary
	$(BIN)/python -m benchmarks.overheads $(ON_CORPUS) $(ON_DEVICE)
	$(BIN)/python -m benchmarks.replicas $(ON_CORPUS)
	$(BIN)/python -m benchmarks.summary

# Runs them again, and stores their outputs.
notebooks: .venv/.train
	$(PIP) --editable '.[notebooks]'
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False notebooks/*.ipynb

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
