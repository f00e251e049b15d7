"""Which of a site's rows, and which values of their targets, go into the sums that it lends."""

from functools import lru_cache

import numpy as np

from causalrff.common.kernels.inputs import Inputs
from causalrff.common.models.clusters import row_worth
from causalrff.common.models.nuisance import (
    CENSORING,
    COMPETING_EVENT,
    OUTCOME,
    PROPENSITIES,
    PROPENSITY_ARM,
    RECORDED,
    NuisanceModel,
    nuisance_models,
)
from causalrff.common.privacy.cells import is_small, padded, weight_budgets
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.arm_budgets import arm_budgets
from causalrff.common.queries.census import Roster
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.queries.survival.exposure import Exposure, shared_out
from causalrff.common.records import Array
from causalrff.common.study.limits import MAX_SITES
from causalrff.common.study.plan import Study

# Features come first. Of a budget beyond this many weights, half is kept for candidate terms ...
_FEATURES_FIRST = 60
# ... if that allows a few rounds of nominations, and up to what ten rounds can use.
_LEAST_RESERVE, _MOST_RESERVE = 30, 400
# The curvature for n/3 weights has more numbers than n rows of 25 covariates have, from here down.
LEAST_ROWS_TO_LEND_ALONE = 500
_REMEMBERED = 4 * MAX_SITES  # each model of each group, since every reply is checked against them


class Prepared:
    """A `chunk` as the models see it through their `inputs`.

    Attributes:
        covariates: Without stray values.
        at: The rows' places in the cohort.
    """

    def __init__(self, chunk: Chunk, inputs: Inputs) -> None:
        self.covariates = inputs.without_strays(chunk.covariates)
        self.arm, self.at, self._inputs = chunk.treatment, chunk.at, inputs
        self._values: Array | None = None
        self._bins: Array | None = None

    @property
    def values(self) -> Array:
        """The covariates' `Inputs.values`. They are slow to find, and most scores need none."""
        if self._values is None:  # not a cached_property, whose one lock would stall other threads
            self._values = self._inputs.values(self.covariates)
        return self._values

    @property
    def bins(self) -> Array:
        """The covariates' `Inputs.bins`, which every search for terms needs again."""
        if self._bins is None:
            self._bins = self._inputs.bins(self.covariates, self.values)
        return self._bins

    @property
    def nbytes(self) -> int:
        return self.covariates.nbytes + 8 * len(self.at) * len(self._inputs.owner)


def prepared(rows: Rows, layout: Layout, index: int) -> Prepared:
    """The chunk of `rows` with this `index`, under a `layout`."""
    rows.enter(layout.digest)
    return rows.cached(("prepared", index), lambda: Prepared(rows.chunk(index), layout.inputs))


def worth_of_a_row(rows: Rows, layout: Layout, targets: Array) -> float:
    """The `row_worth` of a site's `rows` under a `layout`, to a model with these `targets`."""
    if rows.cohort.cluster is None:
        return 1.0
    chunk = prepared(rows, layout, 0)
    used = ~np.isnan(targets[chunk.at])
    at, inputs = chunk.at[used], chunk.values[used, : layout.inputs.size]
    return row_worth(inputs, targets[at], rows.cohort.cluster[at])


def models_of(rows: Rows, layout: Layout) -> list[NuisanceModel]:
    """The nuisance models of the study that has these `rows` and this `layout`."""
    return nuisance_models(rows.study, layout.roster.outcomes_missing)


@lru_cache(maxsize=_REMEMBERED)
def learning_rows(roster: Roster, members: Members, model: str) -> Array:
    """(members,): how many rows each of the `roster`'s `members` lends to a `model`, at least."""
    counts = roster.rows if model == RECORDED else roster.recorded.sum(axis=1)
    if arm := PROPENSITY_ARM.get(model):
        counts = roster.arms[:, [0, arm]].sum(axis=1) * roster.comparable
    counts = counts * ~roster.silent(members, roster.min_cell)
    return np.asarray(counts[list(members)])


@lru_cache(maxsize=_REMEMBERED)
def budgets(roster: Roster, members: Members, model: str) -> Array:
    """(members,): for how many of a `model`'s weights each of the `roster`'s `members` may lend."""
    counts = learning_rows(roster, members, model)
    if not roster.across_sites:
        return weight_budgets(counts)
    # A total can be taken apart by arm, so only the sites of one arm hide one another.
    found = np.zeros(len(counts), np.int64)
    for same in (roster.arms[list(members)] > 0).T:
        found[same] = weight_budgets(np.append(counts[same], 0))[:-1]
    if is_one_for_all(roster, model):
        found[:] = min(found[counts > 0], default=0)
    return found


def is_one_for_all(roster: Roster, model: str) -> bool:
    """Whether all the `roster`'s sites need the very same `model`, and no weights of their own.

    One arm's residuals correct the predictions that are made for it at the other arm's sites, which
    they can do only if both come from one model.
    """
    return roster.across_sites and model not in (RECORDED, CENSORING)


def is_tuned(study: Study, model: str) -> bool:
    """Whether the `study` tunes this `model`'s kernel. That needs targets that vary in a site."""
    return is_fitted(study, model) and not (study.external_controls and model in PROPENSITIES)


def main_budgets(roster: Roster, members: Members) -> Array:
    """(models, members): the `budgets` of the `roster`'s `members` for the outcome and each arm."""
    models = OUTCOME, *PROPENSITIES[: roster.arms.shape[1] - 1]
    return np.array([budgets(roster, members, model) for model in models])


def is_fitted(study: Study, model: str) -> bool:
    """Whether sites say anything of this `model` in the `study`, which may be blind."""
    return model in PROPENSITIES or not study.is_blind


def may_lend(roster: Roster, members: Members) -> bool:
    """Whether these `members` of the `roster` send gradients. A small lone site does not."""
    alone = len(members) == 1 < len(roster.rows)
    return not alone or roster.rows[members[0]] >= LEAST_ROWS_TO_LEND_ALONE


@lru_cache(maxsize=_REMEMBERED)
def reserves(roster: Roster, members: Members) -> Array:
    """(members,): on how many candidate terms, in any one model, each of them may lend."""
    least = main_budgets(roster, members).min(axis=0)
    most = min(_MOST_RESERVE, arm_budgets(roster, members).shared.min() // 2)
    reserve = np.minimum((least - _FEATURES_FIRST) // 2, most)
    return np.where(reserve < _LEAST_RESERVE, 0, reserve) * may_lend(roster, members)


def exposure_of(rows: Rows, layout: Layout, model: NuisanceModel) -> Exposure | None:
    """That of a site's `rows` under a `layout`, if the `model` is a hazard's."""
    return None if model.cause is None else Exposure.of(rows, layout.timed, model.cause)


def home_targets(rows: Rows, layout: Layout, model: NuisanceModel) -> Array:
    """(rows,): what a `model` learns from at home. A stray outcome is pulled in."""
    scale, targets = layout.outcome_scale, model.target(rows.cohort)
    return np.clip(targets, *scale.usual) if scale and model.name == OUTCOME else targets


def lent_targets(rows: Rows, layout: Layout, members: Members, guard_events: bool) -> list[Array]:
    """For each model, the (rows,) targets behind a total, with NaN for a row that is not lent.

    Args:
        rows: The site's.
        layout: The study's.
        members: The sites in the total.
        guard_events: Whether the total has too few events, or too few without, to hide them.
    """

    def make() -> list[Array]:
        roster, lacking = layout.roster, _lacking_outcome(rows, layout.roster, members)
        found = {model.name: model.target(rows.cohort) for model in models_of(rows, layout)}
        outcome = found[OUTCOME] = np.where(lacking, np.nan, found[OUTCOME])
        if scale := layout.outcome_scale:
            np.clip(outcome, *scale.fence, out=outcome)
        elif guard_events:
            _hide_few_events(outcome, rows.cohort.treatment, roster.min_cell)
        for name in found.keys() & {COMPETING_EVENT, CENSORING}:
            found[name] = shared_out(rows, np.where(lacking, np.nan, found[name]), roster.min_cell)
        if RECORDED in found:
            found[RECORDED] = np.asarray(~lacking, float)
        if roster.silent(members, roster.min_cell)[rows.place]:
            return [np.full(rows.count, np.nan)] * len(found)
        return list(found.values())

    return rows.latest("lent", (layout.digest, members, guard_events), make)


def _lacking_outcome(rows: Rows, roster: Roster, members: Members) -> Array:
    """Those who lack it, with enough others that two models' sums do not differ by a few rows."""
    arm, lacking = rows.cohort.treatment.astype(int), np.isnan(rows.cohort.outcome)
    if not lacking.any():
        return lacking
    # With one such patient at each of so many sites, the total hides them without any one site.
    hidden = np.count_nonzero(roster.missing_outcomes[list(members)], axis=0) > roster.min_cell
    lacking = np.where(hidden[arm], lacking, padded(lacking, arm, rows.shuffled, roster.min_cell))
    left = np.bincount(arm[~lacking], minlength=len(rows.arms))
    return np.asarray(lacking | (is_small(left, roster.min_cell) & (left < rows.arms))[arm])


def _hide_few_events(outcome: Array, arm: Array, min_cell: int) -> None:
    for value in np.unique(arm):
        lent = (arm == value) & ~np.isnan(outcome)
        events, count = outcome[lent].sum(), lent.sum()
        if is_small([events, count - events], min_cell).any():
            outcome[lent] = events > count / 2
