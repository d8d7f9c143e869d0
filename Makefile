PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint tools bench chaos constraints schemas reference pictures

demo: $(VENV)/.installed
	$(BIN)/dispatch demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

quick: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet -m "not slow" $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The outside programs that some tests drive. Without them, those tests are skipped.
tools:
	for script in .ci/tools/*.sh; do PYTHON=$(PYTHON) bash $$script .tools || exit; done

bench: $(VENV)/.installed-dev
	for script in benchmarks/install-*.sh; do PYTHON=$(PYTHON) bash $$script .tools || exit; done
	for name in $(or $(ONLY),engine commands latency backlog groups big_moves big_files scale recovery evaluation sandbox containers kernels prediction board costs); do \
		$(BIN)/python -m benchmarks.$$name $(ARGS) || exit; done

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

schemas: $(VENV)/.installed
	$(BIN)/python -m dispatch.compiler.schemas schemas

reference: $(VENV)/.installed
	$(BIN)/python -m dispatch.cli.reference docs/reference/commands.md

pictures: $(VENV)/.installed-dev
	$(BIN)/python -m tests.product.make_pictures

constraints:
	uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[postgres,hermit,parquet]' --group dev
	touch $@
