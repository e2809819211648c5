PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-slow test-install test-oldest lint docs

demo: $(INSTALLED)
	$(BIN)/bcimtl demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow

test-install:
	PYTHON=$(PYTHON) .ci/install

# Each `"name>=version"` of the dependencies becomes a pin. Torch keeps that of constraints.txt.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	sed -n 's/^    "\([a-z0-9-]*\)>=\([0-9.]*\)",$$/\1==\2/p' pyproject.toml > build/oldest/pins.txt
	build/oldest/bin/pip install --quiet -c constraints.txt -c build/oldest/pins.txt -e ".[arviz,dask,test,xdf]"
	build/oldest/bin/pytest -n 2

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
