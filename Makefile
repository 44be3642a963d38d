PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Many tests wait for a process or a browser, so three at once pay off even on two cores.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal
# onnxruntime has no build for Python 3.15 yet, so the tests of embeddings skip there.
ROUTING = $(shell $(BIN)/python -c 'import sys; print(",routing" * (sys.version_info < (3, 15)))')

.PHONY: demo test test-long test-live lint bench constraints

demo: .venv/.core
	@$(BIN)/toolrail demo

test: .venv/.dev
	$(PYTEST)

test-long: .venv/.dev
	$(PYTEST) -m long --timeout 3600

test-live: .venv/.dev
	$(BIN)/pytest -m live tests/live

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers get an environment of their own, so that their pins never touch ours.
bench: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks

# Pins what `make test` installs to today's versions.
constraints: .venv/.core
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate --no-emit-package toolrail --quiet --output-file constraints.txt

.venv/.core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("toolrail needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	@echo "Setting up .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(INSTALL) 'pip>=25.1'
	@$(INSTALL) --editable .
	@touch $@

.venv/.dev: .venv/.core
	$(INSTALL) --editable '.[fuzz,mcp,notify,postgres,server,telegram,temporal,webhooks$(ROUTING)]' --group dev
	@touch $@

.venv-bench/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-bench/bin/python -m pip install --quiet --editable '.[postgres,routing,server,temporal]' --group bench
	@touch $@
