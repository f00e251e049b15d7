.PHONY: privacy

# It goes on from where it stopped. Remove out/privacy to start again.
privacy: .venv/dev | public-data
	$(BIN)/python -m benchmarks.privacy $(SECTIONS)
