"""Input transforms, kernels and the features made from them."""
