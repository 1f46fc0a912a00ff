PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH ?= torch==2.13.0
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: example test test-frameworks test-placement test-manycore test-outside test-versions test-all lint bench bench-real bench-feed bench-startup bench-doctor bench-sweep bench-tune bench-auto bench-replay clean

example: $(VENV)/.example
	$(BIN)/cpuenv run -- python scripts/train_example.py

# A file's tests run in turn: some share a port, or would wait for each other's claims.
# Many tests sleep, so three workers keep two CPUs busy.
test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-frameworks: $(VENV)/.frameworks
	$(BIN)/pytest --numprocesses 2 -m "frameworks and not slow"

test-placement: $(VENV)/.dev
	$(BIN)/pytest -m "manycore and not slow"

test-manycore: $(VENV)/.dev
	$(BIN)/pytest -m manycore

test-outside: $(VENV)/.dev
	$(BIN)/python scripts/outside.py $(PART)

test-versions: $(VENV)/.dev
	$(BIN)/pytest -m versions $(PART)

test-all: $(VENV)/.frameworks
	$(BIN)/pytest -m "not versions"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench PART="--situations '2 trainers' --workloads mlp" prints that part, and keeps the docs.
bench: $(VENV)/.bench
	$(if $(PART),,$(BIN)/python scripts/bench/tiny.py build/bench.jsonl)
	$(BIN)/python scripts/bench/compare.py build/bench.jsonl $(PART)
	$(BIN)/python scripts/bench/report.py build/bench.jsonl $(if $(PART),,docs)

bench-real: $(VENV)/.bench
	$(BIN)/python scripts/bench/real.py build/real.jsonl $(PART)
	$(BIN)/python scripts/bench/report.py build/real.jsonl $(if $(PART),,docs)

bench-feed bench-doctor bench-sweep: bench-%: $(VENV)/.bench
	$(BIN)/python scripts/bench/$*.py $(PART)

bench-startup bench-tune: bench-%: $(VENV)/.dev
	$(BIN)/python scripts/bench/$*.py

bench-auto: $(VENV)/.frameworks
	$(BIN)/python scripts/bench/auto.py $(PART)

bench-replay: $(VENV)/.dev
	$(BIN)/python scripts/bench/replay.py "$(or $(TABLES),$(error name a CSV file: TABLES=FILE))"

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/.example: setup.cfg setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable . '$(TORCH)' numpy
	touch $@

$(VENV)/.dev: $(VENV)/.example
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# Compiling all of these takes minutes, and the tests import only a small part.
$(VENV)/.frameworks: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[frameworks]'
	touch $@

$(VENV)/.bench: $(VENV)/.frameworks
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
