PYTHON ?= python3
VENV ?= .venv
# Installed first, so that you can pick a build: make test TORCH="torch --index-url ..."
TORCH ?= torch==2.13.0
BIN = $(VENV)/bin

.PHONY: install demo test lint docs

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	@echo "Training on a small model-labelled sample (see examples/demo/README.md)."
	$(BIN)/bertre train --model_name_or_path sentence-transformers/all-MiniLM-L6-v2 \
		--train_file examples/demo/train.jsonl --test_file examples/demo/test.jsonl \
		--output_dir runs/demo --overwrite_output_dir --save_strategy no --logging_strategy no \
		--max_steps 300
	$(BIN)/python examples/demo/show.py runs/demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

docs: install
	$(BIN)/python scripts/generate_api_reference.py
	$(BIN)/python benchmarks/pages.py
