"""The sums behind the average effects, for all of a site's patients or for classes of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import ESTIMANDS, crude_scores, scored_estimands
from causalrff.common.privacy.cells import blurred
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.records import Array, Record, Shapes, nested_shapes, triangle
from causalrff.common.study.plan import Study

LEAST_EVENTS = 5  # with fewer, or fewer patients without one, the normal approximation fails

SCORED, COMPARED = 0, 1
"""The two sets of sites that counts are over. See `Roles`."""


@dataclass(frozen=True, eq=False)
class AverageSums(Record):
    """The first axis of every array is the class of patients."""

    crude: ScoreMoments  # (classes,), with products about zero
    adjusted: ScoreMoments  # (classes, estimands), with products about each site's mean
    bias: Array  # (classes, estimands, arms): summed `bias_bounds`
    model: Array  # (classes, arms): the plan's summed weights, then each other arm's model effect
    squares: Array  # (classes,): of the outcomes
    rows: Array  # (classes, sets, arms)
    units: Array  # (classes, sets, arms): the rows or clusters that have an outcome
    # (classes, sets, 2 × other arms): those without it and with it, in the two arms of each
    # comparison, up to `LEAST_EVENTS` a site.
    events: Array

    @staticmethod
    def shapes(study: Study, classes: int) -> Shapes:
        """Those of its arrays, for so many `classes` in a `study`."""
        arms, estimands = len(study.arms), len(scored_estimands(study))
        return nested_shapes(
            crude=ScoreMoments.shapes(arms, classes),
            adjusted=ScoreMoments.shapes(arms, classes, estimands),
            bias=(classes, estimands, arms),
            model=(classes, arms),
            squares=(classes,),
            rows=(classes, 2, arms),
            units=(classes, 2, arms),
            events=(classes, 2, 2 * (arms - 1)),
        )

    def __getitem__(self, at: Any) -> "AverageSums":
        return self.from_arrays({name: array[at] for name, array in self.arrays().items()})

    def __sub__(self, other: "AverageSums") -> "AverageSums":
        theirs = other.arrays()
        return self.from_arrays({name: a - theirs[name] for name, a in self.arrays().items()})

    def guarded(self) -> "AverageSums":
        """Only the adjusted differences, from which no count of events can be worked out."""
        weights, values = np.split(self.crude.sums, 2, axis=-1)
        crude = ScoreMoments(np.concatenate([weights, 0 * values], -1), 0 * self.crude.products)
        return replace(
            self, crude=crude, adjusted=self.adjusted.differences(), squares=0 * self.squares
        )


def average_sums(site: ScoredSite, classes: Array, count: int, compared: bool) -> AverageSums:
    """The sums at one `site`.

    Args:
        site: Its rows.
        classes: (rows,): each one's class, in the cohort's order; or -1 if it is in none.
        count: How many classes there are.
        compared: Whether the site is in the doubly robust averages.
    """
    study, outcomes = site.rows.study, site.crude_outcomes(classes)
    estimands = scored_estimands(study).values()

    def work(index: int) -> tuple[Array, ...]:
        chunk = site.chunk(index)
        plain, adjusted = replace(chunk.plain, outcome=outcomes[chunk.at]), chunk.adjusted
        scores = [crude_scores(plain), *(each.scores(adjusted) for each in estimands)]
        columns = np.stack([each.columns for each in scores], axis=1)
        bias = np.stack([each.bias_bounds(adjusted, chunk.errors) for each in estimands], 1)
        effects = chunk.fitted - chunk.fitted[:, :1]
        effects[:, 0] = 1
        effects *= ESTIMANDS[study.estimand].weight(plain)[:, None]
        seen = np.stack([plain.seen, adjusted.seen], axis=1).astype(float)
        events = np.equal.outer(site.rows.cohort.outcome[chunk.at], [0, 1])
        events &= site.has_outcome[chunk.at, None] & study.outcome.kind.is_risk
        found = []
        for inside in np.equal.outer(range(count), classes[chunk.at]):
            units = site.unit_sums(chunk.at[inside], columns[inside]).swapaxes(0, 1)
            found.append(
                (
                    units.sum(axis=1),
                    triangle(units.swapaxes(1, 2) @ units),
                    bias[inside].sum(axis=0),
                    effects[inside].sum(axis=0),
                    np.nansum(plain.outcome[inside] ** 2),
                    plain.in_arm[inside].sum(axis=0),
                    np.count_nonzero(site.unit_sums(chunk.at[inside], seen[inside]), axis=0),
                    plain.in_arm[inside].T @ events[inside].astype(float),
                )
            )
        return tuple(map(np.array, zip(*found, strict=True)))

    sums, products, bias, model, squares, rows, units, events = site.rows.total(work)
    events = (events[:, :1] + events[:, 1:]).reshape(count, -1)
    events = np.minimum(blurred(events, site.layout.roster.reporting_min_cell), LEAST_EVENTS)
    sets = np.array([[1.0], [compared]])
    return AverageSums(
        crude=ScoreMoments(sums[:, 0], products[:, 0]),
        adjusted=ScoreMoments(sums[:, 1:] * compared, products[:, 1:] * compared).centred(
            site.units
        ),
        bias=bias * compared,
        model=model,
        squares=squares,
        rows=rows[:, None] * sets,
        units=units * sets,
        events=events[:, None] * sets,
    )


def site_sums(site: ScoredSite, compared: bool) -> AverageSums:
    """The sums for one class: all of a `site`'s patients, whose arms may be `compared`."""
    return average_sums(site, np.zeros(site.rows.count, np.int8), 1, compared)
