"""The effect in a target site's population: its covariates' means, and weights that match them."""
