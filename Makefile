PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup

demo: setup  ## Train on real baskets and print recommendations
	$(BIN)/good-dist train run.dir=runs/demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

setup: .venv/.installed  ## Create .venv, with every extra and the test tools

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[deepspeed,features,journey,serve,sweep,wandb,dev]'
	touch $@
