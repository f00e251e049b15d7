"""The sums behind the checks: balance, overlap, allocation, and whether effects truly differ."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import ESTIMANDS, EVERYBODY
from causalrff.common.kernels.inputs import VALUE, Inputs
from causalrff.common.models.propensity import pairwise_probabilities
from causalrff.common.privacy.cells import blurred, coarsened
from causalrff.common.queries.scoring.columns import ReportedColumns
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.records import Array, Record, Shapes
from causalrff.common.study.plan import Study

_HEAVY_KURTOSIS = 20.0  # a normal outcome has 3, and an exponential one 9

_TAIL = np.array([0, 0.001, 0.002, 0.005, 0.01, 0.02])
# Twentieths, cut finer at the ends so that a rare treatment's propensities do not share one bin.
PROPENSITY_EDGES = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])


@dataclass(frozen=True, eq=False)
class BalanceSums(Record):
    """The columns are a 1, the continuous covariates, and the inputs that are indicators."""

    sums: Array  # (2, arms, columns): as they are, and with the plan's estimand's weights
    # In a trial, (3, other arms × columns): Σ(w − p)·x within sites, its summed squares, and their
    # expectation.
    allocation: Array

    @staticmethod
    def shapes(study: Study, inputs: Inputs) -> Shapes:
        """Those of its arrays, in a `study` with these `inputs`."""
        columns = 1 + len(inputs.ranked) + int(np.sum(inputs.code != VALUE))
        tested = (len(study.arms) - 1) * (study.treatment.probability is not None)
        return {"sums": (2, len(study.arms), columns), "allocation": (3, tested * columns)}


def balance_sums(site: ScoredSite, columns: ReportedColumns) -> BalanceSums:
    """The sums of a `site`'s `columns`. A missing value counts as the study's mean."""
    rows = site.rows
    stated = rows.study.treatment.shares_at(rows.site)

    def work(index: int) -> tuple[Array, ...]:
        chunk = site.chunk(index)
        patients, ones = chunk.plain, np.ones(len(chunk.at))
        continuous = np.nan_to_num(columns.continuous(rows.chunk(index)))
        table = np.column_stack([ones, continuous, columns.indicators(patients.covariates)])
        weights, _ = ESTIMANDS[rows.study.estimand].inverse_weights(patients, patients.propensity)
        sums = np.array([patients.in_arm.T, (patients.in_arm * weights).T]) @ table
        if stated is None:
            return sums, np.zeros((3, 0))
        table[:, 1:] -= table[:, 1:].mean(axis=0)
        shares = np.array(stated[1:])
        terms = table[:, None] * (patients.in_arm[:, 1:] - shares)[:, :, None]
        units = site.unit_sums(chunk.at, terms.reshape(len(table), -1))
        expected = np.outer(shares * (1 - shares), np.sum(table**2, axis=0)).ravel()
        return sums, np.array([units.sum(axis=0), np.sum(units**2, axis=0), expected])

    sums, allocation = rows.total(work)
    return BalanceSums(sums * site.layout.roster.comparable[rows.place], allocation)


@dataclass(frozen=True, eq=False)
class WeightSums(Record):
    """Of the weights of the plan's estimand."""

    sums: Array  # (2, arms): of the weights, and of their squares
    clipped: Array  # (): how many patients had one bounded, `blurred`

    @staticmethod
    def shapes(study: Study) -> Shapes:
        """Those of its arrays in a `study`."""
        return {"sums": (2, len(study.arms)), "clipped": ()}


def overlap_sums(site: ScoredSite) -> tuple[WeightSums, Array]:
    """A `site`'s weights, and (2 × other arms, bins) histograms of the held-out propensity.

    For each other arm, they are of its probability against the reference alone: among the
    reference's patients, and then among its own.
    """

    def work(index: int) -> tuple[Array, ...]:
        patients, estimand = site.chunk(index).plain, ESTIMANDS[site.rows.study.estimand]
        weights, clipped = estimand.inverse_weights(patients, patients.propensity)
        weights, pairwise = weights * patients.in_arm, pairwise_probabilities(patients.propensity)
        histograms = [
            np.histogram(each[patients.arm == arm], PROPENSITY_EDGES)[0]
            for other, each in enumerate(pairwise.T, 1)
            for arm in (0, other)
        ]
        return (
            np.array([weights.sum(axis=0), np.sum(weights**2, axis=0)]),
            clipped.any(axis=1).sum(),
            np.array(histograms),
        )

    sums, clipped, histogram = site.rows.total(work)
    return WeightSums(sums, blurred(clipped, site.layout.roster.reporting_min_cell)), histogram


def coarse_histogram(histogram: Array, min_cell: int) -> Array:
    """A site's own (arms, bins) `histogram`, with every count a multiple of `min_cell`."""
    running = [coarsened(np.cumsum(arm), int(arm.sum()), min_cell)[0] for arm in histogram]
    return np.diff(running, prepend=0.0)


def percentiles(histogram: Array) -> Array:
    """(arms, 3): the propensity's 10th, 50th and 90th, from an (arms, bins) `histogram`."""
    below = [np.append(0, np.cumsum(arm)) / max(arm.sum(), 1) for arm in histogram]
    return np.array([np.interp([0.1, 0.5, 0.9], each, PROPENSITY_EDGES) for each in below])


def slope_sums(site: ScoredSite) -> Array:
    """(3, other arms), for the slope of a `site`'s scores on its held-out effects.

    They are the summed products of the two, those products' squares, and the effects' squares.
    """

    def work(index: int) -> tuple[Array]:
        chunk = site.chunk(index)
        patients = chunk.plain
        # A bounded weight leaves part of the prediction in the score, which would confirm it.
        _, clipped = EVERYBODY.inverse_weights(patients, patients.propensity * patients.recorded)
        used = chunk.complete & ~clipped.any(axis=1)
        if used.sum() < site.layout.roster.min_cell:
            return (np.zeros((3, patients.expected.shape[1] - 1)),)
        both = np.array([chunk.departures, EVERYBODY.scores(patients).value])[:, used]
        both = both[:, :, 1:] - both[:, :, :1]
        predicted, seen = both - both.mean(axis=1, keepdims=True)
        units = site.unit_sums(chunk.at[used], predicted * seen)
        return (np.array([each.sum(axis=0) for each in (units, units**2, predicted**2)]),)

    return site.rows.total(work)[0]


def lost_sums(site: ScoredSite) -> Array:
    """(arms,): the plan's weights at a `site`, times the probability of lacking the outcome."""

    def work(index: int) -> tuple[Array, ...]:
        patients = site.chunk(index).plain
        weight, lost = ESTIMANDS[site.rows.study.estimand].weight(patients), 1 - patients.recorded
        lacking = patients.in_arm & ~patients.seen
        return weight @ lost, np.sum(patients.in_arm * lost, axis=0), lacking.sum(axis=0)

    weighted, expected, lacking = site.rows.total(work)
    # The model borrows from sites that lose more or fewer, so it is scaled to this site's count.
    lacking = blurred(lacking, site.layout.roster.reporting_min_cell)
    return np.asarray(weighted * lacking / np.maximum(expected, 1e-12))


def has_heavy_tails(site: ScoredSite) -> bool:
    """Whether a few of a `site`'s outcomes are extreme. Its fourth moment would give them away."""
    scale, outcome = site.layout.outcome_scale, site.rows.cohort.outcome[site.has_outcome]
    if scale is None or not len(outcome):
        return False
    squares = ((outcome - outcome.mean()) / scale.sd) ** 2
    heavy = np.mean(squares**2) > _HEAVY_KURTOSIS * np.mean(squares) ** 2
    return bool(heavy or scale.is_stray(outcome).any())
