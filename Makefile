PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: test lint docs demo

test: .venv/dev.installed
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --durations 10

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/hairpin.installed
	$(BIN)/python docs/write_reference.py

demo: .venv/hairpin.installed
	$(BIN)/hairpin train race --out $(DEMO)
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
