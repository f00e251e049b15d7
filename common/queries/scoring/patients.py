"""A site's rows as the estimands see them: each with its held-out predictions."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.scores import ModelErrors, Nuisances, largest_weights
from causalrff.common.models.nuisance import OUTCOME, PROPENSITIES, RECORDED
from causalrff.common.models.propensity import arm_probabilities
from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.lending import prepared
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.borrowing import Borrowing
from causalrff.common.queries.scoring.completeness import (
    Completeness,
    among_everybody,
    complete_shares,
)
from causalrff.common.records import Array

_KEPT_CHUNKS = 64  # between the several passes over the rows: tens of megabytes


def outcome_units(layout: Layout) -> tuple[float, float]:
    """The origin and unit of scored outcomes under a `layout`, so that squares stay precise."""
    scale = layout.outcome_scale
    return (float(scale.mean), float(scale.sd)) if scale else (0.0, 1.0)


@dataclass(frozen=True)
class ScoredChunk:
    at: Array  # the rows' places in the cohort
    plain: Nuisances  # with an indicator standing in for each missing covariate
    adjusted: Nuisances  # in which rows that lack a flagged covariate have no outcome
    complete: Array  # (rows,): those that have all the flagged covariates
    fitted: Array  # (rows, arms): the mean outcomes by the model of all the rows
    departures: Array  # (rows, arms): held-out means, whose average stays as each row is left out
    errors: ModelErrors


class ScoredSite:
    """A site's `rows` under a `final` fit, with the covariates `flagged` as confounding their gaps.

    Attributes:
        units: How many independent units it has.
        is_clustered: Whether they are clusters.
        completeness: Of the flagged covariates, if some rows borrow from the others.
        offsets: Any `code_offsets`, which are set before a chunk is asked for.
    """

    def __init__(self, rows: Rows, final: FinalFit, flagged: Array) -> None:
        self.rows, self.layout = rows, final.group.kernels.layout
        self._models, self._flagged = final.at_home(rows), flagged
        self._held_out = rows.latest(
            "held out", final.digest, lambda: list(rows.map(self._predictions))
        )
        self._vote = final.group.kernels.basis.shared.clearance
        self._kept: dict[int, ScoredChunk] = {}
        self.offsets: Array | None = None
        cohort, roster = rows.cohort, self.layout.roster
        arm, known = cohort.treatment.astype(int), ~np.isnan(cohort.outcome)
        counts = np.bincount(arm[known], minlength=len(rows.arms))
        # The roster cannot show a handful of outcomes in an arm, so no other site would hide them.
        few = is_small(counts, roster.reporting_min_cell) & (counts < rows.arms)
        self.has_outcome = known & ~few[arm]
        self._stated = rows.study.treatment.shares_at(rows.site)
        shares = roster.recorded.sum(axis=0) / roster.rows.sum()
        self._largest = largest_weights(shares if roster.across_sites else counts / rows.count)
        if self._stated:
            self._largest = np.maximum(self._largest, largest_weights(np.array(self._stated)))
        self.completeness = Completeness.of(rows, self.layout, flagged, self.has_outcome)
        self._borrowing = self.completeness and Borrowing(
            self._models[OUTCOME], flagged, self.completeness
        )
        sizes = np.zeros(0) if cohort.cluster is None else np.bincount(cohort.cluster)
        # If only a few rows shared a cluster, products of the clusters' sums would single them out.
        self.is_clustered = bool(sizes[sizes > 1].sum() >= roster.min_cell)
        self.units = int(np.count_nonzero(sizes)) if self.is_clustered else rows.count

    def unit_sums(self, at: Array, values: Array) -> Array:
        """The `values` of some rows of a chunk, `at` these places, added up within each unit."""
        return self.rows.unit_sums(at, values) if self.is_clustered and len(at) else values

    def crude_outcomes(self, classes: Array) -> Array:
        """(rows,), or NaN: those whose mean in an arm of any of the `classes` is the crude one."""
        origin, unit = outcome_units(self.layout)
        return (np.where(self.has_outcome, self.rows.cohort.outcome, np.nan) - origin) / unit

    def chunk(self, index: int) -> ScoredChunk:
        """The chunk with this `index`."""
        found = self._kept.get(index) or self._chunk(index)
        if index < _KEPT_CHUNKS:
            self._kept[index] = found
        return found

    def effect_errors(self, noise_only: bool) -> Array:
        """(draws, rows): errors in chunk 0's held-out effects, or their `noise_only`."""
        held_out = self._held_out[0][OUTCOME][0]
        draws = self._models[OUTCOME].error_draws(noise_only).swapaxes(0, 1)
        means = np.array([self._expected(0, held_out + each) for each in draws])
        effects = means[:, :, 1] - means[:, :, 0]
        return np.asarray(effects - effects.mean(axis=0))

    def effect_slopes(self, index: int) -> tuple[Array, Array, Array]:
        """For chunk `index`: (rows,) effects by the model of all the rows, their (rows, columns)
        slopes in its weights, and the (rows, columns) shifts of those that leave each row out.
        """
        model, fitted = self._models[OUTCOME], self._held_out[index][OUTCOME][1].astype(float)
        design, covariates = model.design, prepared(self.rows, self.layout, index).covariates
        means, step = self._expected(index, fitted), 1e-4
        by_arm = (self._expected(index, fitted + step) - means) / step * [-1, 1]
        factors = by_arm @ design.contrasts(np.arange(2))[:, design.slot]
        slopes = design.columns(covariates) * factors
        return means[:, 1] - means[:, 0], slopes, model.held_out_shifts(index)

    def _expected(self, index: int, predictions: Array) -> Array:
        """(rows, arms): chunk `index`'s mean outcomes, at the outcome model's `predictions`."""
        return self._means(predictions)

    def _chunk(self, index: int) -> ScoredChunk:
        rows, found = self.rows, prepared(self.rows, self.layout, index)
        predicted = {name: each.astype(float) for name, each in self._held_out[index].items()}
        held_out, fitted, drift = predicted[OUTCOME]
        origin, unit = outcome_units(self.layout)
        outcome = np.where(self.has_outcome[found.at], rows.cohort.outcome[found.at], np.nan)

        def probability(name: str) -> Array:
            return self._models[name].likelihood.mean(predicted[name][0])

        # A site that lacks an arm is in no weighted average, so any propensity will do there.
        propensity = np.tile(self._stated or self.layout.roster.arm_shares, (len(outcome), 1))
        if not self._stated and self.layout.roster.comparable[rows.place]:
            pairwise = [probability(name)[:, 0] for name in PROPENSITIES if name in predicted]
            propensity = arm_probabilities(np.column_stack(pairwise))
        recorded = np.ones(held_out.shape)
        if RECORDED in predicted:
            # An arm that lost nobody here needs no weights for it.
            lost = self.layout.roster.missing_outcomes[rows.place] != 0
            recorded = np.where(lost, probability(RECORDED), 1)
        adjusted = plain = Nuisances(
            found.covariates,
            found.arm.astype(int),
            (outcome - origin) / unit + self._blur(index, len(outcome)),
            self._means(held_out),
            propensity,
            recorded,
            self._largest,
            0.0 if self.offsets is None else self.offsets[found.at, None],
        )
        departures, complete = self._means(held_out - drift), np.ones(len(outcome), bool)
        lacking = np.asarray(np.isnan(found.covariates[:, self._flagged > 0]).any(axis=1))
        if self._borrowing and lacking.any():
            random = rows.random("donors", index) if rows.study.outcome.kind.is_risk else None
            borrowed = self._borrowing.predictions(found, lacking, random)
            held_out[lacking] = fitted[lacking] = borrowed
        elif lacking.all():
            held_out[:] = fitted[:] = self._models[OUTCOME].predictions(
                found.covariates, self._flagged
            )
        chance = np.ones((len(outcome), 1))
        if self.completeness:
            complete = self.completeness.complete[found.at]
            chance = self.completeness.probability(found.values)[:, None]
            adjusted = replace(
                plain,
                outcome=np.where(complete, plain.outcome, np.nan),
                expected=self._means(held_out),
                recorded=recorded * chance,
            )
        if self.layout.roster.across_sites and self._flagged.any():
            shares, arm = complete_shares(self._vote, self._flagged), int(rows.arms.argmax())
            adjusted = replace(
                adjusted, propensity=among_everybody(propensity, chance, shares, arm)
            )
        errors = self._errors(index, held_out[plain.in_arm], plain)
        return ScoredChunk(
            found.at, plain, adjusted, complete, self._means(fitted), departures, errors
        )

    def _blur(self, index: int, size: int) -> Array:
        """Secret noise for the `size` outcomes of chunk `index`, if nothing else hides few events.

        Over an arm it varies as a count of `min_cell` would, and the scores' variance includes it.
        """
        roster = self.layout.roster
        min_cell = roster.reporting_min_cell
        if roster.differences_hide_events or not self._vote.few_events or min_cell <= 1:
            return np.zeros(size)
        in_arm = max(roster.recorded[:, self.rows.arms.argmax()].sum(), 1)
        return self.rows.random("blur", index).normal(0, (min_cell / in_arm) ** 0.5, size)

    def _errors(self, index: int, predictions: Array, patients: Nuisances) -> ModelErrors:
        def of_logit(name: str) -> Array:
            if name not in self._models:
                return np.zeros(len(predictions))
            # The errors are taken to be as closely aligned as the two fitted functions are.
            first = self._held_out[0]
            pair = np.array([first[each][0].mean(axis=1) for each in (OUTCOME, name)], float)
            pair -= pair.mean(axis=1, keepdims=True)
            alignment = abs(pair[0] @ pair[1]) / (np.prod(np.linalg.norm(pair, axis=1)) + 1e-30)
            model = self._models[name]
            return np.asarray(alignment * model.errors(index) / model.likelihood.sd)

        step = self._models[OUTCOME].errors(index) / 2
        expected = self._means(predictions + step) - self._means(predictions - step)
        # The reference's logit errs with each other arm's, as far as that arm is likely.
        others = patients.propensity[:, 1:] + 1e-300
        shares = np.where(
            patients.in_arm[:, :1], others / others.sum(axis=1)[:, None], patients.in_arm[:, 1:]
        )
        logits = np.column_stack([of_logit(name) for name in PROPENSITIES[: shares.shape[1]]])
        return ModelErrors(expected, np.sum(shares * logits, axis=1), of_logit(RECORDED))

    def _means(self, predictions: Array) -> Array:
        origin, unit = outcome_units(self.layout)
        return (self._models[OUTCOME].likelihood.mean(predictions) - origin) / unit

    def _predictions(self, index: int) -> dict[str, Array]:
        return {
            name: np.array(model.held_out(index)[: None if name == OUTCOME else 1], np.float32)
            for name, model in self._models.items()
        }
