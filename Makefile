PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo lab test test-full lint

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/python -m surgery.demo

lab: $(VENV)/installed
	$(BIN)/jupyter lab notebooks/01_replace_hardswish.ipynb

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -m 'not full'

$(VENV)/extras: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[qnn,openvino]'
	touch $@

test-full: $(VENV)/extras
	$(BIN)/python -m pytest -q -rs -m full

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
