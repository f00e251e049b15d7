.PHONY: figures benchmarks coverage references

# These go on from where they stopped, and measure again whatever an edit to the source outdates.
# STUDIES=100 shortens them, and SECTIONS="hard public" chooses among the benchmarks.
HOW_MANY := $(if $(STUDIES),--studies $(STUDIES))

figures:
	$(MAKE) --keep-going benchmarks coverage

benchmarks: .venv/peers .venv/datasets | public-data
	$(BIN)/python -m benchmarks.accuracy $(SECTIONS) $(HOW_MANY)

coverage: .venv/dev
	$(BIN)/python -m benchmarks.coverage $(HOW_MANY)

# Only needed when a world or a peer changes. The figures are kept in benchmarks/reference.
references: .venv/peers .venv/datasets | public-data
	$(BIN)/python -m benchmarks.reference.pooled
	rm -rf out/release && mkdir -p out/release
	git archive a781b1f | tar -x -C out/release
	$(BIN)/python -m benchmarks.reference.release out/release

.venv/datasets: requirements/datasets.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps -r $<
	touch $@
