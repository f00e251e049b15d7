"""What predicts from a latent model that was stored in format 1. Nothing fits one any more."""
