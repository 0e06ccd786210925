PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt
RECIPES ?= $(wildcard trainshed-demo/*.yaml)

# Without bytecode, every command starts twice as slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo up lint test test-slow bench gpu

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

# Needs Chromium, PostgreSQL, MinIO and docker-compose. Many of these tests wait, so three run on two cores.
test-slow: .venv/dev.installed
	$(BIN)/pytest -q -n 3 -m slow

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
	$(INSTALL) --editable ".[demo,loadtest,ctranslate2,delta,postgres,s3,servers,dev]"
	touch $@
