PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0

.PHONY: demo test lint bench docs tools

demo: $(VENV)/.runs
	$(BIN)/tracelamp run examples/train_transformer.py

test: $(VENV)/.develops tools
	$(BIN)/pytest --numprocesses 2 $(ARGS)

lint: $(VENV)/.develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.develops
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/reading.py

docs: $(VENV)/.runs
	$(BIN)/python scripts/findings_page.py > docs/findings.md

tools: $(VENV)/.runs
	PATH="$(CURDIR)/$(BIN):$$PATH" bash scripts/install_test_tools.sh

# torch goes first and alone, so that no other package chooses its version.
$(VENV)/.runs: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.develops: $(VENV)/.runs
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
