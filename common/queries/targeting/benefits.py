"""Each patient's doubly robust benefit and predicted benefit, and the rules for adding them up.

These cells follow the model or a cut-off, so one could differ from a subgroup or from another by a
few patients. So sums give each row a secret weight, and no two cancel down to those few.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalrff.common.estimands.scores import EVERYBODY
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.records import Array

_WEIGHTS = 0.5, 1.5  # uniform, which widens an interval by 4%
_REFERENCE_ROWS = 512  # which place a rank to about 2% of the patients
_TIED = 1e-5  # in the outcome's standard deviations: above the rounding of float32 predictions
WEIGHTS_SQUARED = 13 / 12  # their mean square


@dataclass(frozen=True)
class Benefits:
    """A site's rows, chunk after chunk, so that a cluster's are together. Each array is (rows,)."""

    site: ScoredSite
    at: Array  # their places in the cohort
    seen: Array  # the score for treated less control, with the sign that makes more better
    predicted: Array  # the same by the model that left each out
    rank: Array  # the share of the site's patients to whom that model gives more benefit
    arm: Array  # the arm in which the outcome was seen, or −1
    # A bounded weight leaves part of the prediction in the score, which would confirm it.
    usable: Array
    unit: Array  # the row's or cluster's number, from 0

    def secret_weights(self, purpose: str, *counters: int) -> Array:
        """(rows,), drawn anew for each `purpose` and its `counters`."""
        return self.site.rows.random(purpose, *counters).uniform(*_WEIGHTS, len(self.at))

    def is_large(self, cell: Array) -> bool:
        """Whether a `cell` of rows, as a mask or as places, has enough outcomes in every arm."""
        counts = np.bincount(self.arm[cell] + 1, minlength=len(self.site.rows.arms) + 1)[1:]
        return bool(counts.min() >= self.site.layout.roster.min_cell)

    def by_unit(self, values: Array) -> Array:
        """(units,): the (rows,) `values`, added up within each independent unit."""
        return np.bincount(self.unit, values)


def benefit_sign(better: str | None) -> int:
    """What turns treated less control into a benefit, when this way is `better`."""
    return -1 if better == "lower" else 1


def benefits(rows: Rows, request: ScoreRequest) -> Benefits | None:
    """Those of a site's `rows` under a `request`, or None if it does not compare its arms."""
    if not request.scoring.roles.compared[rows.place]:
        return None
    site, contrast = (
        request.at_home(rows)[0],
        benefit_sign(rows.study.outcome.better) * np.array([-1, 1]),
    )

    def work(reference: list[Array], index: int) -> tuple[Array, ...]:
        chunk = site.chunk(index)
        patients, first = chunk.adjusted, np.ones(len(chunk.at), bool)
        _, clipped = EVERYBODY.inverse_weights(patients, patients.propensity * patients.recorded)
        if site.is_clustered:
            first = np.isin(range(len(first)), np.asarray(rows.cluster_starts(chunk.at)))
        return (
            chunk.at,
            EVERYBODY.scores(patients).value @ contrast,
            chunk.departures @ contrast,
            _ranks(site, index, reference),
            np.where(patients.seen.any(axis=1), patients.arm, -1),
            np.asarray(~clipped.any(axis=1)),
            first,
        )

    def make() -> Benefits:
        reference = [each[:_REFERENCE_ROWS] for each in site.effect_slopes(0)[:2]]
        at, seen, predicted, rank, arm, usable, first = map(
            np.concatenate, zip(*rows.map(partial(work, reference)), strict=True)
        )
        return Benefits(site, at, seen, predicted, rank, arm, usable, np.cumsum(first) - 1)

    return rows.latest("benefits", request.digest, make)


def _ranks(site: ScoredSite, index: int, reference: list[Array]) -> Array:
    """(rows,): each one's of chunk `index`, among some `reference` rows' effects and slopes.

    A row is compared with the others under the one model that left it out. Under each one's own
    model, patients with the same covariates would be ordered by nothing but their own outcomes.
    """
    effects, slopes, shifts = site.effect_slopes(index)
    own = effects + np.sum(shifts * slopes, axis=1)
    gaps = reference[0] + shifts @ reference[1].T - own[:, None]
    gaps *= benefit_sign(site.rows.study.outcome.better)
    above, tied = np.sum(gaps > _TIED, axis=1), np.sum(np.abs(gaps) <= _TIED, axis=1)
    place = site.rows.random("ties", index).random(len(own)) * np.maximum(tied, 1)
    return np.asarray((above + place) / gaps.shape[1])
