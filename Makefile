PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup --max-worker-restart 0
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-all docs lint bench compose

demo: .venv/.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" parlons run maze
	@echo "To have the parlons command in this shell: . $(BIN)/activate"

# Narrow either with ARGS, as in: make test ARGS='tests/protocols -k wire'
test: .venv/.installed-dev .rabbitmq
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/.installed-dev .rabbitmq
	$(PYTEST) $(ARGS)

docs: .venv/.installed-dev
	$(BIN)/python docs/build.py
	@echo "Open site/index.html"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev .rabbitmq
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.rabbitmq/bin" python benchmarks/run.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/studies.py)

# Rewrites the compose files of the bundled scenarios.
compose: .venv/.installed
	$(BIN)/parlons compose maze --out docker-compose.yml
	for file in $(filter-out %/maze.toml,$(wildcard agents/parlons_agents/scenarios/*.toml)); do \
		name=$$(basename $$file .toml); $(BIN)/parlons compose $$name --out compose/$$name.yml || exit; \
	done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Parlons needs Python 3.11 or later. Name one, as in: make PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Parlons into .venv"
	@$(INSTALL) .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Parlons and its development tools into .venv"
	@$(INSTALL) '.[dev]'
	@touch $@ .venv/.installed

# A broker for machines without Docker. With neither, the tests that need one skip and say why.
.rabbitmq:
	@if command -v micromamba >/dev/null; then \
		echo "Installing RabbitMQ into $@"; \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge 'rabbitmq-server=4.2' || \
			{ rm -rf $@; echo "RabbitMQ could not be installed; the tests will look for another."; }; \
	fi
