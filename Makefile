PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/rra demo --overwrite

test: lint
	$(BIN)/pytest --quiet --numprocesses 2

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/gae.py
	.venv-bench/bin/python benchmarks/kernels.py
	.venv-bench/bin/python benchmarks/calibration.py
	.venv-bench/bin/python benchmarks/training.py
	.venv-bench/bin/python benchmarks/acting.py
	.venv-bench/bin/python benchmarks/memory.py
	.venv-bench/bin/python benchmarks/backtest.py
	.venv-bench/bin/python benchmarks/runs.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python $(INSTALL) ".[dev,box2d,mujoco,ray,tensorboard]"
	touch $@

# Apart, because Tianshou needs older versions of some packages than those pinned.
.venv-bench/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet $$(grep -E '^(torch|numba|numpy)==' constraints.txt) --editable ".[bench,box2d,mujoco]"
	touch $@
