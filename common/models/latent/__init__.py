"""The latent-confounder model: a hidden z drives proxies, treatment and outcome."""
