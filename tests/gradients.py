"""Checking a hand-written gradient."""

import numpy as np


def check_gradient(function, point, *, step=1e-5, tolerance=1e-6):
    """`function` gives a value and its gradient, which central differences must confirm."""
    gradient = function(point)[1]
    for at, move in enumerate(step * np.eye(point.size)):
        slope = (function(point + move)[0] - function(point - move)[0]) / (2 * step)
        assert abs(slope - gradient[at]) <= tolerance * max(abs(gradient[at]), 1), at
