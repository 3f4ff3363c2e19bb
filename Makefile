PYTHON ?= python3
WORKERS ?= 2
PIP_OPTIONS ?=
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable
LOWEST := .venv-lowest
TEST := -m pytest --numprocesses $(WORKERS) --dist loadfile --durations 10
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: test test-lowest lint docs demo

test: .venv/dev.installed
	$(BIN)/python $(TEST)

test-lowest: $(LOWEST)/dev.installed
	$(LOWEST)/bin/python $(TEST)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

docs: .venv/hairpin.installed
	$(BIN)/python docs/write_reference.py

demo: .venv/hairpin.installed
	$(BIN)/hairpin train race --minutes 0.5 --out $(DEMO)
	$(BIN)/hairpin eval $(DEMO) --video $(DEMO)/demo.mp4
	$(BIN)/hairpin report $(DEMO)
	@echo "Watch it drive: $(DEMO)/demo.mp4"

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/hairpin.installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	@touch $@

.venv/dev.installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) ".[dev]"
	@touch $@ .venv/hairpin.installed

$(LOWEST)/pyvenv.cfg:
	$(PYTHON) -m venv $(LOWEST)

$(LOWEST)/dev.installed: pyproject.toml tests/lowest_versions.py | $(LOWEST)/pyvenv.cfg
	$(LOWEST)/bin/python tests/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --constraint $(LOWEST)/constraints.txt --editable ".[dev]"
	@touch $@
