# Needs only Python 3.11+ and make: uv goes into .tools/, and the locked packages into .venv/.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked
RUN_DEV := $(RUN) --all-extras

.PHONY: demo ui test test-all check bench

demo: $(UV)
	$(RUN) --no-dev flowgraph demo

ui: $(UV)
	$(RUN) --no-dev --extra ui flowgraph demo --ui

test: $(UV)
	$(RUN_DEV) pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal $(ARGS)

test-all: $(UV)
	FLOWGRAPH_ALL_RAY=1 FLOWGRAPH_ALL_RESTARTS=1 $(MAKE) test

check: $(UV)
	$(RUN_DEV) ruff check
	$(RUN_DEV) ruff format --check
	$(RUN_DEV) mypy --strict
	$(RUN_DEV) lint-imports

bench: $(UV)
	$(RUN_DEV) python -m benchmarks $(ARGS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet --disable-pip-version-check uv==0.14.0
