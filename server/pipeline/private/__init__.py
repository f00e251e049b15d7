"""A study under [privacy]. All here is computed from noisy replies, and so costs no privacy."""
