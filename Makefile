PYTHON ?= python3
BIN := .venv/bin

QUICKSTART := evals/ --model smolvlm --vlm-baseline quickstart

.PHONY: quickstart quickstart-baseline test test-all lint

# Gate a real model on drawn scenes. The first run downloads it (0.5 GB).
quickstart: .venv/installed
	$(BIN)/pytest $(QUICKSTART)

quickstart-baseline: .venv/installed
	$(BIN)/pytest $(QUICKSTART) --shots 5 --vlm-benchmark shapes/objects --vlm-limit 32 \
		--vlm-dtype float32 --vlm-update-baseline

# One thread for each of the two workers. Without cached bytecode, each would compile every test.
test: .venv/installed
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 -m "not slow and not server" $(ARGS)

test-all: .venv/installed
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# One pip call, so that torch and torchvision are resolved as a pair.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
