PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# pip compiles on one core. Left uncompiled where Python may write no bytecode, every command starts seconds later.
# Some packages ship files that are not valid Python, hence the `|| true`.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib stable_worldmodel || true
EXTRAS := dev,docs,warp,robotics,dmc,ogbench,dino,minari,recordings,lance,dask

.PHONY: demo test install docs bench gpu-check

demo: .venv/.base
	$(BIN)/swm run --out runs/demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

install: .venv/.all

docs: install
	$(BIN)/mkdocs build --strict --quiet
	@echo "Open site/index.html."

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py

# PEER is an interpreter that has the peer; see docs/performance.md.
bench: install
	for name in commands envs collect load flat mujoco_speed shifts training planning paper limits; do \
		$(BIN)/python benchmarks/$$name.py $(if $(PEER),--peer "$(PEER)") || exit 1; \
	done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time, this takes a few minutes."
	$(PIP) --editable .
	@$(COMPILE)
	@touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing every extra into .venv; the first time, this takes a few minutes."
	$(PIP) --editable ".[$(EXTRAS)]"
	$(PIP) --no-deps dm-control ogbench
	@$(COMPILE)
	@touch $@ .venv/.base
