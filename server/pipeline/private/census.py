"""The first stage: sizes, scales and correlations, each trusted as far as its noise allows."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.models.format1.scaling import Scaling, encoded_columns
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.private.census import (
    CORRELATE,
    COUNT,
    TALLY,
    CorrelateRequest,
    columns_of,
)
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.private.replies import ask_all
from causalrff.server.pipeline.private.scales import gauge, locate
from causalrff.server.pipeline.session import Session

INDICATOR_SCALE = 0.5  # an even split gets a variance of one, and a rare level is not blown up
CLEAR = 3.0  # standard deviations of its noise by which a count must stand out
REACH = 2.5  # standard deviations beyond which a normal residual is clipped
LEAST_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class NoisyCensus(Record):
    counts: Array  # (sites, 2), noisy, so perhaps negative
    count_noise: Array  # ()
    gaps: Array  # (covariates,): the share that lack each, or 0 where the noise hides it
    scaling: Scaling
    tail: Array  # (): how much further the outcome reaches than a normal one would
    covariance: Array  # (inputs, inputs)
    products: Array  # (sites, groups, size, size): sums over rows of (1, inputs, outcome)²
    product_noise: Array  # (), on each of those off the diagonal

    @property
    def rows(self) -> Array:
        """(sites,), erring high at a site that the noise hides, so that its steps stay short."""
        return np.asarray(np.hypot(np.maximum(self.counts.sum(axis=1), 0), self.count_noise + 0.1))

    @property
    def treated_shares(self) -> Array:
        """(sites,), drawn to the pooled share where the noise is large."""
        trust = 1 / (1 + (4 * self.count_noise / self.rows) ** 2)
        own = np.clip(self.counts[:, 1] / self.rows, 0, 1)
        return np.asarray(trust * own + (1 - trust) * self.scaling.treated_share)

    def residual_reach(self, misfit: float) -> float:
        """Where residuals are clipped. They keep as much of the tail as is unexplained."""
        unexplained = min(misfit / float(self.scaling.outcome_sd), 1.0) ** 2
        return float(REACH * misfit + self.tail * unexplained)

    @property
    def two_armed(self) -> Array:
        """(sites,): false only where an arm seems empty, and by its site's size should not."""
        return _two_armed(self.counts, float(self.count_noise))


def _two_armed(counts: Array, noise: float) -> Array:
    hidden = CLEAR * noise + 0.5
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()
    return np.asarray(~np.any((counts < hidden) & (expected > 4 * hidden), axis=1))


def take_census(session: Session) -> NoisyCensus:
    study, sites = session.study, len(session.sites)
    counts, count_noise = ask_all(session, COUNT, Unasked()).arms, COUNT.noise(study)["arms"]
    arms = _usable_arms(counts, count_noise)
    total = counts.sum()

    columns = encoded_columns(study)
    centre, scale = np.zeros(len(columns) + 1), np.full(len(columns) + 1, INDICATOR_SCALE)
    indicators, continuous = (columns_of(study, continuous=kind) for kind in (False, True))
    unit = TALLY.radius(study) / total
    centre[indicators] = unit * ask_all(session, TALLY, Unasked()).indicators.sum(axis=0)
    rate_noise = unit * math.sqrt(sites) * TALLY.noise(study)["indicators"]
    centre = np.clip(centre, 0, 1)
    first_gap = len(columns) - len(study.covariates)
    gaps = np.where(centre > CLEAR * rate_noise + 0.5 / total, centre, 0)[first_gap:-1]
    present = np.append([1 - gaps[c.position] * (c.kind != "missing") for c in columns], 1)
    centre = np.minimum(centre / np.maximum(present, 0.05), 1)
    variance = present * centre * (1 - centre) / INDICATOR_SCALE**2
    variance[continuous] = present[continuous]
    tails = np.zeros_like(scale)
    if len(continuous):
        rows = total * np.maximum(present[continuous], 0.05)
        centre[continuous], spread = locate(session, continuous, rows)
        scale[continuous], tails[continuous] = gauge(session, centre[continuous], spread, rows)
    if study.outcome.type == "binary":
        margin = min(rate_noise + 0.5 / total, 0.5)
        centre[-1] = np.clip(centre[-1], margin, 1 - margin)
        scale[-1] = math.sqrt(centre[-1] * (1 - centre[-1]))

    kept = np.append(np.arange(first_gap), first_gap + np.flatnonzero(gaps))
    share = study.treatment.probability or arms[1] / arms.sum()
    scaling = Scaling(
        kept, centre[kept], scale[kept], *map(np.array, (centre[-1], scale[-1], share))
    )

    radius = _radius(session, variance[kept].sum() + 1, total)
    products = ask_all(session, CORRELATE, CorrelateRequest(scaling, np.array(radius))).products
    products = radius**2 * (products + products.swapaxes(2, 3)) / 2
    product_noise = radius**2 * CORRELATE.noise(study)["products"] / math.sqrt(2)
    covariance = _covariance(
        products.sum(axis=(0, 1))[1:-1, 1:-1] / total,
        variance[kept],
        product_noise * math.sqrt(sites * products.shape[1]) / total,
    )
    return NoisyCensus(
        counts,
        np.array(count_noise),
        gaps,
        scaling,
        np.array(tails[-1]),
        covariance,
        products,
        np.array(product_noise),
    )


def _usable_arms(counts: Array, noise: float) -> Array:
    """The arms' sizes over the sites that have both. It stops a run before it spends any more."""
    arms = counts[_two_armed(counts, noise)].sum(axis=0)
    pooled_noise = noise * math.sqrt(len(counts))
    if min(*arms, *counts.sum(axis=0)) < CLEAR * pooled_noise + 0.5:
        raise InputError(
            f"the arms have about {max(arms[0], 0):,.0f} and {max(arms[1], 0):,.0f} patients at "
            f"sites with both, and the noise on each count is about {pooled_noise:,.0f}. No effect "
            "could be told from that noise, so the study stopped with little of its budget spent. "
            "Raise epsilon under [privacy], or use more patients or fewer, larger sites."
        )
    return np.asarray(arms)


def _radius(session: Session, variance: float, rows: float) -> float:
    """The length beyond which a row, of this total variance, is scaled down in the products."""
    if session.study.confounding == "measured":
        return math.sqrt(1 + variance + math.sqrt(2 * variance))
    # Here the estimate rests on them, so clipping must be rare, and rarer as the noise falls.
    least = 1 + variance + 4 * math.sqrt(2 * variance)
    even = math.sqrt(rows / len(session.sites)) / CORRELATE.noise(session.study)["products"]
    return math.sqrt(least * np.clip(even / least, 1, 100) ** 0.6)


def beyond_noise(departure: Array, noise: Array | float) -> Array:
    """What a symmetric matrix holds that noise of this sd on each entry would not give."""
    values, axes = np.linalg.eigh(departure)
    values = np.sign(values) * np.sqrt(np.maximum(values**2 - 4 * len(values) * noise**2, 0))
    return np.asarray((axes * values) @ axes.T)


def _covariance(seen: Array, variance: Array, noise: float) -> Array:
    values, axes = np.linalg.eigh(np.diag(variance) + beyond_noise(seen - np.diag(variance), noise))
    return np.asarray((axes * np.maximum(values, LEAST_VARIANCE)) @ axes.T)
