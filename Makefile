PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt --editable

# Box2D is built from source, by a SWIG that pip's isolated build would not find.
define install-box2d
	$(1)/python -m pip install --quiet --constraint constraints.txt setuptools swig
	PATH="$(CURDIR)/$(1):$$PATH" $(1)/python -m pip install --quiet --no-build-isolation --constraint constraints.txt box2d-py
endef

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
	$(call install-box2d,$(BIN))
	$(BIN)/python $(INSTALL) ".[dev,box2d,mo,mujoco,ray,tensorboard]"
	touch $@

# Apart, because Tianshou needs older versions of some packages than those pinned.
.venv-bench/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	$(call install-box2d,.venv-bench/bin)
	.venv-bench/bin/python -m pip install --quiet $$(grep -E '^(torch|numba|numpy)==' constraints.txt) --editable ".[bench,box2d,mo,mujoco]"
	touch $@
