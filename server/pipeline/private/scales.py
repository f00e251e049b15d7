"""Each numeric column's centre and spread, when its declared bounds may be far too wide."""

import math

import numpy as np
from scipy.special import ndtr

from causalrff.common.models.format1.scaling import encoded_columns
from causalrff.common.queries.private.census import GAUGE, LOCATE, LOCATE_ROUNDS, OCTAVES, Window
from causalrff.common.records import Array
from causalrff.server.pipeline.private.replies import ask_all
from causalrff.server.pipeline.session import Session

_SPREADS = np.geomspace(1e-4, 1, 80)[:, None]  # as shares of half the declared range
_PRIOR = -2 * np.log1p(np.log(4 * _SPREADS) ** 2 / 2)  # about a quarter, with heavy tails
NOT_NORMAL = 0.1  # the relative error that comes of taking a column for normal


def locate(session: Session, continuous: Array, rows: Array) -> tuple[Array, Array]:
    """A window closes in on each column, and every round's evidence is kept."""
    study = session.study
    declared = [*(study.covariates[c.covariate] for c in encoded_columns(study)), study.outcome]
    low, high = np.array([(declared[at].min, declared[at].max) for at in continuous], float).T
    centre, widest = (low + high) / 2, (high - low) / 2
    unit = math.sqrt(2 * len(continuous)) / rows
    noise = unit * math.sqrt(len(session.sites)) * LOCATE.noise(study)["places"]
    reach, doubt, logs = widest, (widest / 3) ** 2, np.tile(_PRIOR, len(continuous))
    for _ in range(LOCATE_ROUNDS):
        offset, square = unit * ask_all(session, LOCATE, Window(centre, reach)).places.sum(axis=0)
        gain = doubt / (doubt + reach**2 * (noise**2 + (NOT_NORMAL * offset) ** 2))
        shift, doubt = gain * reach * offset, (1 - gain) * doubt
        spreads = np.sqrt((_SPREADS * widest) ** 2 + doubt)
        expected = _mean_square(shift / reach, spreads / reach)
        logs -= (
            0.5
            * (square - expected) ** 2
            / (noise**2 + (NOT_NORMAL * np.maximum(square, 0.03)) ** 2)
        )
        weights = np.exp(logs - logs.max(axis=0))
        spread = widest * np.exp(np.sum(weights * np.log(_SPREADS), axis=0) / weights.sum(axis=0))
        centre = np.clip(centre + shift, low, high)
        doubt += (0.05 * spread) ** 2
        # A narrow window gives more signal, and a wide one is fairer to a skewed column.
        reach = np.sqrt(spread**2 + doubt) * np.interp(noise, [0.01, 0.1], [4.0, 1.8])
    return centre, spread


def _mean_square(mean: Array, sd: Array) -> Array:
    """E min(t², 1) for a normal t."""
    ends = np.array([-1.0, 1.0])[:, None, None]
    z = (ends - mean) / sd
    inside = np.diff(ndtr(z), axis=0)[0]
    edges = np.diff((mean + ends) * np.exp(-(z**2) / 2), axis=0)[0] * sd / math.sqrt(2 * math.pi)
    return np.asarray((mean**2 + sd**2) * inside - edges + 1 - inside)


def gauge(session: Session, centre: Array, spread: Array, rows: Array) -> tuple[Array, Array]:
    """Each column's standard deviation, and how far its tail reaches beyond a normal one's.

    A window sees only the bulk, and a cost, a stay or a dose may vary mostly in its tail.
    """
    found, sds = ask_all(session, GAUGE, Window(centre, spread)), GAUGE.noise(session.study)
    counts, noises = [], []
    for name, table in found.arrays().items():
        sites, columns, _ = table.shape
        counts += list(table.sum(axis=0) * math.sqrt(columns))
        noises += [sds[name] * math.sqrt(sites * columns) for _ in range(columns)]
    shapes = [_shape(*column) for column in zip(counts, noises, rows, strict=True)]
    sd, tail = spread * np.transpose(shapes)
    return sd, tail


def _shape(counts: Array, noise: float, rows: float) -> tuple[float, float]:
    """Both in units of the spread that the window found, which stands unless clearly wrong."""
    clear = counts > 4 * noise + 0.5
    # A count next to a clear one needs less to be believed.
    for octave in range(1, len(counts)):
        clear[octave] |= clear[:octave][-2:].any() and counts[octave] > 2.5 * noise + 0.5
    if counts[clear].sum() < 0.6 * rows:
        return 1.0, 0.0
    sd = 0.67 * math.sqrt(np.average(OCTAVES[clear] ** 2, weights=counts[clear]))
    sd = 1.0 if 0.6 < sd < 1.15 else sd
    return sd, max(0.85 * float(OCTAVES[clear].max()) - 4 * sd, 0.0)
