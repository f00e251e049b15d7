"""A site's rows as the estimands see them, when the outcome is an event that may be censored."""

from dataclasses import replace

import numpy as np

from causalrff.common.estimands.censoring import CensoredRows
from causalrff.common.estimands.scores import CLIP, Nuisances
from causalrff.common.models.hazards import Hazards, Stays, capped, rates
from causalrff.common.models.likelihoods import PoissonLikelihood
from causalrff.common.models.nuisance import CENSORING, COMPETING_EVENT, OUTCOME
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import ScoredChunk, ScoredSite
from causalrff.common.queries.survival.levels import Baselines
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, TIE_GAP

_OWN_CUTS = 12  # for a site's censoring, which stay at the site and so need no cell rule


class FollowedSite(ScoredSite):
    """A `ScoredSite` whose outcomes are `CensoredRows.risks` by the horizon, under the `baselines`.

    Sites follow their patients differently, so each arm's levels of censoring are the site's own.
    """

    def __init__(self, rows: Rows, final: FinalFit, flagged: Array, baselines: Baselines) -> None:
        super().__init__(rows, final, flagged)
        self._baselines, self._shared = baselines, baselines.intervals.cuts.ends
        self._time, self._ending = rows.cohort.follow_up
        self._arm = rows.cohort.treatment.astype(int)
        self._censored = self.has_outcome & (self._ending == CENSORED)
        self._ends = np.union1d(self._shared, own_cuts(self._time[self._censored]))
        self._within = np.searchsorted(self._shared, self._ends)
        order, self._leaving = rows.leading(rows.chunks), np.zeros(rows.count)
        both = np.vstack([self._relative(CENSORING, index) for index in range(rows.chunks)])
        self._leaving[order] = both[np.arange(rows.count), self._arm[order]]
        stays = Stays(self._ends, self._time, self._arm, len(rows.arms))
        exposure = stays.exposure(self._leaving * self.has_outcome)
        self._censoring = rates(stays.leaving(self._censored), exposure)
        self._chunks: dict[int, ScoredChunk] = {}

    def chunk(self, index: int) -> ScoredChunk:
        if index not in self._chunks:
            self._chunks[index] = self._scored(index)
        return self._chunks[index]

    def curves(self, index: int) -> tuple[Array, Array]:
        """For chunk `index`: (rows, figures, arms) as modelled, and (rows, figures) as seen.

        The figures are the event's risk at each shared end, the competing one's, and the time lost.
        """
        relative, at = super().chunk(index), np.searchsorted(self._ends, self._shared)
        model, seen = self._hazards(index, relative.adjusted.expected), self._seen(index, relative)
        expected = [model.risk[..., 1:], model.swapped().risk[..., 1:], model.time_lost[..., -1:]]
        outcomes = [seen.risks()[:, at], seen.swapped().risks()[:, at], seen.time_lost()[:, None]]
        return np.concatenate(expected, axis=-1).swapaxes(1, 2), np.hstack(outcomes)

    def pooled_outcomes(self, at: Array) -> Array:
        """(rows, intervals), for the rows `at` these places. They average to the life table."""
        levels = self._baselines.crude[:, self._arm[at]]
        return self._crude(at, self._shared, levels).risks()

    def crude_outcomes(self, classes: Array) -> Array:
        # A class's mean is its own life table's risk. Past its follow-up, the study's takes over.
        arms, known = len(self.rows.arms), self.has_outcome
        group, groups = (
            (classes + 1).astype(int) * arms + self._arm,
            (int(classes.max()) + 2) * arms,
        )
        stays = Stays(self._ends, self._time, group, groups)
        levels = np.tile(self._baselines.crude[..., self._within], (1, groups // arms, 1))
        exposure = stays.exposure(known)
        levels[CENSORED] = rates(stays.leaving(self._censored), exposure)
        for cause in (EVENT, COMPETING):
            count = stays.leaving(known & (self._ending == cause)).sum(axis=1)
            levels[cause] *= rates(count, np.sum(levels[cause] * exposure, axis=1))[:, None]
        found = np.empty(self.rows.count)
        for at in np.array_split(np.arange(self.rows.count), self.rows.chunks):
            found[at] = self._crude(at, self._ends, levels[:, group[at]]).risks()[:, -1]
        return np.where(known, found, np.nan)

    def _means(self, predictions: Array) -> Array:
        """The event's relative hazards, which `_scored` turns into risks."""
        return PoissonLikelihood(self._models[OUTCOME].likelihood.centre).relative(predictions)

    def _expected(self, index: int, predictions: Array) -> Array:
        return self._hazards(index, self._means(predictions)).risk[..., -1]

    def _relative(self, name: str, index: int) -> Array:
        predictions = self._held_out[index][name][0].astype(float)
        return PoissonLikelihood(self._models[name].likelihood.centre).relative(predictions)

    def _hazards(self, index: int, relative: Array) -> Hazards:
        """(rows, arms, shared intervals), for chunk `index` at the event's `relative` hazards."""
        has_other = COMPETING_EVENT in self._models
        other = self._relative(COMPETING_EVENT, index) if has_other else 0 * relative
        event, competing = (
            np.array([relative, other])[..., None] * self._baselines.adjusted[:, None]
        )
        return Hazards.of(self._shared, event, competing)

    def _seen(self, index: int, relative: ScoredChunk) -> CensoredRows:
        patients, at, arm = relative.plain, relative.at, relative.plain.arm
        model, own = self._hazards(index, patients.expected), patients.in_arm
        hazards = (each[own][:, self._within] for each in (model.event, model.competing))
        room = (patients.largest_weight * patients.propensity * patients.recorded)[own]
        censoring = self._leaving[at, None] * self._censoring[arm]
        return CensoredRows(
            Hazards(self._ends, *hazards),
            capped(censoring, self._ends, np.log(np.maximum(room, 1))[:, None]),
            self._baselines.intervals.uplift[:, self._within][arm],
            *self._follow_up(at),
        )

    def _crude(self, at: Array, ends: Array, levels: Array) -> CensoredRows:
        hazards = Hazards.of(ends, levels[EVENT], levels[COMPETING])
        censoring = capped(levels[CENSORED], ends, -np.log(CLIP))
        return CensoredRows(hazards, censoring, np.ones(len(ends)), *self._follow_up(at))

    def _follow_up(self, at: Array) -> tuple[Array, Array, Array]:
        return self._time[at], self._ending[at] == EVENT, self._ending[at] == COMPETING

    def _scored(self, index: int) -> ScoredChunk:
        found = super().chunk(index)
        outcomes, held_out = self._seen(index, found).risks()[:, -1], found.plain.expected
        blur = self._blur(index, len(outcomes))

        def risk(relative: Array) -> Array:
            return self._hazards(index, relative).risk[..., -1]

        def at_horizon(patients: Nuisances) -> Nuisances:
            seen = np.where(np.isnan(patients.outcome), np.nan, outcomes + blur)
            return replace(patients, outcome=seen, expected=risk(patients.expected))

        plain = at_horizon(found.plain)
        step = np.exp(np.minimum(found.errors.expected[:, None] / held_out, 20) / 2)
        error = (risk(held_out * step) - risk(held_out / step))[plain.in_arm]
        return replace(
            found,
            plain=plain,
            adjusted=plain if found.adjusted is found.plain else at_horizon(found.adjusted),
            fitted=risk(found.fitted),
            departures=risk(found.departures),
            errors=replace(found.errors, expected=error),
        )


def scored_site(
    rows: Rows, final: FinalFit, flagged: Array, baselines: Baselines | None
) -> ScoredSite:
    """That of some `rows`, a `final` fit and `flagged` covariates, with any `baselines`."""
    if baselines is None:
        return ScoredSite(rows, final, flagged)
    return FollowedSite(rows, final, flagged, baselines)


def own_cuts(censored: Array) -> Array:
    """At quantiles of the `censored` times, with an interval of its own for each large tie."""
    values, counts = np.unique(censored, return_counts=True)
    steps = np.arange(1, _OWN_CUTS + 1) * len(censored) / _OWN_CUTS
    chosen = np.unique(np.searchsorted(np.cumsum(counts), steps[: _OWN_CUTS * len(values)]))
    ties = values[counts >= max(len(censored) / _OWN_CUTS / 2, 2)]
    cuts = np.concatenate([values[chosen] + TIE_GAP, ties + TIE_GAP, ties - TIE_GAP])
    return np.asarray(cuts[(cuts > 0) & (cuts < 1)])
