"""The estimators, as stages of rounds over a federation."""
