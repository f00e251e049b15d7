"""The stages in which noise demands another optimiser, or other sums."""
