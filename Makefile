# uv finds or downloads the Python in .python-version. If it is not on PATH, any python3 installs it.
UV := $(or $(shell command -v uv),$(CURDIR)/.uv/bin/uv)
BIN := .venv/bin

.PHONY: setup demo test test-quick test-wheel lint

setup: .venv/installed

$(CURDIR)/.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/rankcut search --demo --out runs/demo

test: setup
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-quick: setup
	$(BIN)/python -m pytest -q -n 2 -m quick

test-wheel: setup
	UV=$(UV) .ci/wheel

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
