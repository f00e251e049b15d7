PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q

.PHONY: demo test test-slow test-long test-peers test-lowest lint lock speed

demo: .venv/runtime
	$(BIN)/causalrff demo --out out/demo

test: .venv/dev
	$(PYTEST) -n 2

test-slow: .venv/dev .venv/datasets
	$(PYTEST) -n 2 -m "slow and not long"

test-long: .venv/dev .venv/datasets
	$(PYTEST) -n 2 -m long

test-peers: .venv/peers
	$(PYTEST) -m peers

# Installs exactly the floors of pyproject.toml. The two studies after the demo use what it does
# not: a workbook, a code page and OpenDP.
LOWEST := out/lowest
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --no-compile -c $(LOWEST)/floors.txt '.[privacy]'
	$(LOWEST)/bin/causalrff demo --out $(LOWEST)/demo
	$(LOWEST)/bin/causalrff simulate examples/tutorial/study.toml --out $(LOWEST)/tutorial \
		--site south=examples/tutorial/south.csv --mapping south=examples/tutorial/south.toml \
		--site east=examples/tutorial/east.xlsx --mapping east=examples/tutorial/east.toml
	$(LOWEST)/bin/causalrff simulate tests/released/format1/studies/private.toml \
		--site north=tests/released/format1/data/north.csv --out $(LOWEST)/private

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It keeps its figures in out/ as it goes, so it can be stopped. Delete those to measure anew.
speed: .venv/peers | public-data
	$(BIN)/python -m benchmarks.speed $(SECTIONS)

.PHONY: public-data
public-data:
	@test -d "$$CAUSALRFF_DATA" || \
	{ echo 'Set CAUSALRFF_DATA to the folder of public data: see examples/README.md.' >&2; exit 2; }

include benchmarks/accuracy.mk
include benchmarks/privacy.mk
include deploy/targets.mk

# Needs uv. Each file is constrained by the larger one before it, so that they share one .venv.
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
lock:
	$(LOCK) --all-extras -o requirements/peers.txt
	$(LOCK) --extra dev --extra database --extra privacy --extra statistics -c requirements/peers.txt -o requirements/dev.txt
	$(LOCK) -c requirements/peers.txt -o requirements/runtime.txt
	$(LOCK) --extra privacy -c requirements/peers.txt | grep -vxFf requirements/runtime.txt > requirements/privacy.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime .venv/dev .venv/peers: .venv/%: requirements/%.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r $<
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@
