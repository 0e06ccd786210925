PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt
EXTRAS = demo,loadtest,ctranslate2,delta,postgres,s3,servers,dev
LOWEST = .venv/lowest
RECIPES ?= $(wildcard trainshed-demo/*.yaml)

# Without bytecode, every command starts twice as slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo up lint test test-slow test-lowest bench gpu

demo: .venv/demo.installed
	$(BIN)/trainshed demo

up: .venv/demo.installed
	$(BIN)/trainshed up $(RECIPES)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n 2 -m "not slow"

# Needs Chromium, PostgreSQL, PgBouncer, MinIO and docker-compose. Many of these tests wait, so three run on two cores.
test-slow: .venv/dev.installed
	$(BIN)/pytest -q -n 3 -m slow

# The quick tests, with each dependency at its lower bound. On Linux, that torch is a download of 3 GB.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q -n 2 -m "not slow"

bench: .venv/dev.installed
	$(BIN)/python -m benchmarks $(ONLY)

# Installs nothing: it uses the machine's own Python and CUDA build of torch.
gpu:
	$(PYTHON) -m pytest -q tests/gpu
	$(PYTHON) -m benchmarks.gpu

.venv/demo.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[demo]"
	$(BIN)/python -m compileall -q trainshed flows tasks models
	touch $@

.venv/dev.installed: .venv/demo.installed
	$(INSTALL) --editable ".[$(EXTRAS)]"
	touch $@

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[^" ]+>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
