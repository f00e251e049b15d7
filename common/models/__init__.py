"""Likelihoods, the nuisance models, peer groups and the latent model."""
