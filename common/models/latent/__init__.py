"""The latent model: the bias that is left after adjusting for noisy proxies of a hidden z."""
