"""The noise on a private reply. OpenDP draws it, from the operating system's randomness."""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec

import numpy as np

from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.base import ReplyT
from causalrff.common.records import Array


def has_sampler() -> bool:
    """Whether OpenDP is installed."""
    return find_spec("opendp") is not None


@lru_cache(maxsize=256)
def mechanism(sd: float) -> Callable[[Array], list[int]]:
    """An exact discrete Gaussian on integers, for noise of this `sd` in the replies' units.

    Floating-point noise would leak through its low bits.
    """
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    return make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T=float), sd * UNIT)


def with_noise(sums: ReplyT, noise: dict[str, float]) -> ReplyT:
    """The reply that may leave, from exact `sums`. An array that has no `noise` leaves as zeros."""
    noisy = {name: np.zeros(exact.shape) for name, exact in sums.arrays().items()}
    for name, sd in noise.items():
        noisy[name].flat[:] = np.array(mechanism(sd)(sums.arrays()[name].ravel()), float) / UNIT
    return sums.from_arrays(noisy)
