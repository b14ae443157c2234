PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
JOBS ?= 3
BIN := $(VENV)/bin
# Whole files or folders, in order, so that few processes start a site that their tests share.
SPREAD := -n $(JOBS) --dist loadgroup --no-loadscope-reorder

.PHONY: dev test test-full churn bench lint

dev: $(VENV)/.installed
	@exec $(BIN)/python manage.py dev --port $(PORT)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(SPREAD) -m "not full" $(ARGS)

test-full: $(VENV)/.installed-dev
	$(BIN)/python -m tests.stack $(SPREAD) $(ARGS)

churn: $(VENV)/.installed
	$(BIN)/python -m benchmarks.churn $(ARGS)

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks.scale $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: requirements.txt | $(BIN)/pip
	@echo "Installing $< into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(VENV)/.installed-dev: requirements-dev.txt requirements.txt | $(BIN)/pip
	@echo "Installing $< into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@ $(VENV)/.installed
