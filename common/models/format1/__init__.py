"""What predicts from a model in the form of release 0.1.0. Nothing fits one any more."""
