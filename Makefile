PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ENVIRONMENTS := horovod torch-xla h2o tensorflow-gpu

.PHONY: run test test-all lint benchmarks install

run: $(READY)
	$(BIN)/python -m scaler +sweep=inception $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest $(ARGS)

test-all: $(READY)
	for name in $(ENVIRONMENTS); do $(BIN)/python -m scaler env create $$name || exit; done
	$(BIN)/python -m pytest --slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: $(READY)
	for script in $(filter-out %/harness.py,$(wildcard benchmarks/*.py)); do \
		$(BIN)/python $$script || exit; \
	done

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "scaler needs Python 3.11 or later. Try: make PYTHON=python3.11" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[tensorflow,dev]'
	touch $@
