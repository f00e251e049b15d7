"""Fitting a site's own model: what the others' rows say, and then its own rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.cuts import own_cuts
from causalrff.common.models.design import Design
from causalrff.common.models.fitted import SiteWeights
from causalrff.common.models.linear import Posterior, Quadratic
from causalrff.common.models.nuisance import COMPETING_EVENT, OUTCOME
from causalrff.common.models.selection import Scales, learned_variances, price, select_terms
from causalrff.common.models.site_prior import SitePrior
from causalrff.common.queries.fit import FitState, Lender
from causalrff.common.queries.home_model import HomeModel
from causalrff.common.queries.lending import home_targets, is_fitted, is_one_for_all, reserves
from causalrff.common.queries.nominate import best_terms
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.site_model import Curvature, Path, SiteModel
from causalrff.common.records import Array, Record, symmetric

_MOST_STEPS = 12
_TERM_ROUNDS = 4
# The same few rows nominate a term and judge it, so chance gives it more than a total would.
_HOME_PRICE = 1.5
# With fewer rows, the terms that a site finds by itself add more error than they remove.
_LEAST_ROWS_FOR_TERMS = 200
_SETTLING_CHUNKS = 8
# Newton's method stops when a further step would gain this little log likelihood for each row.
_SETTLED = 2e-5
# Enough of a likelihood's longest steps to reach any logit.
_REPEATS = 6
# Rows' weights may be this far from the true ones, as a mean square. A posterior SD is then off by
# at most 7%, and by far less where the errors of many rows cancel.
_LARGEST_DRIFT = 0.02


@dataclass(frozen=True, eq=False)
class GroupPosterior(Record):
    """One model's weights for a group: its leading features, and then the chosen terms."""

    terms: Array  # which of the pool's candidates were chosen
    variances: Array  # (features + terms,): each weight's prior variance
    noise: Array  # (): a factor on the tuned noise
    precision: Array  # a triangle. It holds what the group's sites lent in their last step.
    shift: Array

    @property
    def loss(self) -> Quadratic:
        return Quadratic(symmetric(self.precision), self.shift)


class HomeFit:
    """Fits the model at an `index` of a `state` to a site's `rows`, given what it was `sent`."""

    def __init__(self, rows: Rows, state: FitState, sent: GroupPosterior, index: int) -> None:
        group, layout = state.pool.group, state.pool.group.kernels.layout
        self._group, self._nuisance = group, group.kernels.models(rows.study)[index]
        targets = home_targets(rows, layout, self._nuisance)
        self._is_common = is_one_for_all(group.roster, self._nuisance.name)
        if self._is_common:
            targets = Lender(rows, state.pool, index).model.targets
        self._model = SiteModel(rows, group.kernels, index, group.own, targets, None)
        self._noise = float(sent.noise)
        self._design = self._model.design(state.pool.candidates.take(sent.terms).terms)
        self._steps: list[tuple[Design, Array]] = []
        self._curvature: Curvature | None = None
        others = sent.loss
        if state.paths[index].steps:
            others -= self._own_part(state, sent, index) * (1 / self._noise)
        self._prior = SitePrior(self._design, others, sent.variances, group.within[index])
        self._borrowed = self._prior.distribution().quadratic()
        self._home_terms, self._repeats = np.zeros(0), _REPEATS if self._steps else 1

    def finished(self) -> HomeModel:
        """The model, without the large matrices that only the fit needs."""
        model, group, name = self._model, self._group, self._nuisance.name
        rows, prior = model.rows, self._prior
        self._settle()
        lent = reserves(group.roster, group.members)[group.members.index(rows.place)]
        alone = not (lent and group.clearance) and is_fitted(rows.study, name)
        if alone and not self._is_common and rows.count >= _LEAST_ROWS_FOR_TERMS:
            self._grow_terms(prior.variances, group.roster.min_cell)
        cuts = self._move_cuts() if name == OUTCOME else np.zeros((0, 3))
        scoring, variances = self._posterior, prior.variances.copy()
        # A known propensity leaves no bias for a loose baseline to mend.
        if name == OUTCOME and len(group.within) > 1:
            scoring = self._given(prior.distribution(prior.loose_baseline()).quadratic())
            variances[: self._design.features.size] *= prior.loose_baseline()
        return HomeModel(
            model,
            self._design,
            self._posterior.mean,
            self._kept(cuts) if name in (OUTCOME, COMPETING_EVENT) else None,
            self._first_errors(),
            scoring,
            variances,
            model.noise * self._noise,
            self._path,
        )

    @property
    def _path(self) -> Path:
        return partial(_path, self._model, self._repeats, list(self._steps))

    def _own_part(self, state: FitState, sent: GroupPosterior, index: int) -> Quadratic:
        """What this site lent to the group's posterior. Its rows must not count twice."""
        rows, (*earlier, last) = self._model.rows, state.paths[index].steps
        size, terms = len(sent.shift), len(sent.terms)
        lender = Lender.at(rows, state, index, len(earlier))
        leading, lent = np.arange(lender.shared), lender.lent(last.terms, last.wanted)
        chosen = lent.take(
            np.append(leading, lender.shared + np.searchsorted(last.terms, sent.terms))
        )
        lender = Lender.at(rows, state, index)
        self._steps = [lender.latest]
        if rows.chunks > 1:
            self._curvature = lender.curvature
        lender.forget()
        return chosen.placed(np.append(leading, np.arange(size - terms, size)), size)

    def _settle(self) -> None:
        """Newton's method. The path ends one step short, where the posterior's loss was taken."""
        model = self._model
        judged = len(model.rows.leading(_SETTLING_CHUNKS))
        for _ in range(_MOST_STEPS):
            loss, curvature = model.loss(self._design, self._path, self._close_curvature())
            self._loss = loss * (1 / self._noise)
            self._curvature = curvature if model.rows.chunks > 1 else None
            self._posterior = self._given(self._borrowed)
            self._steps.append((self._design, self._posterior.mean))
            if model.unsettled(self._path, _SETTLING_CHUNKS) <= _SETTLED * judged:
                break
        self._steps.pop()

    def _close_curvature(self) -> Curvature | None:
        """The last one, if it still serves. A quadratic loss has one step, which must be exact."""
        held, limit = self._curvature, _LARGEST_DRIFT * (not self._model.likelihood.is_quadratic)
        return held if held and self._model.drift(self._path, held) <= limit else None

    def _given(self, prior: Quadratic) -> Posterior:
        """The posterior. Each own input learns its variance, since a rare one may be strong."""
        size, borrowed, shareable = len(self._loss.shift), len(prior.shift), self._design.shareable
        loss = self._loss + prior.placed(np.arange(borrowed), size)
        loss = loss + Quadratic.prior(self._home_terms).placed(np.arange(borrowed, shareable), size)
        if shareable < size:
            variances = learned_variances(loss.marginal(shareable), self._design.own_variances)
            loss = loss + Quadratic.prior(variances).placed(np.arange(shareable, size), size)
        return loss.posterior()

    def _grow_terms(self, variances: Array, min_cell: int) -> None:
        model, shared = self._model, self._design.terms.each
        for _ in range(_TERM_ROUNDS):
            present = self._design.terms.each[len(shared) :]
            new = best_terms(model, self._design, self._posterior.mean, self._path, min_cell)
            if not new:
                return
            trial = model.design(Terms.of(shared + present + new))
            # The own inputs stand with the features, before the candidates.
            order = np.r_[
                : len(variances),
                trial.shareable : len(trial.part),
                len(variances) : trial.shareable,
            ]
            loss = model.loss(trial, self._path, self._close_curvature())[0].take(order)
            prices = _HOME_PRICE * np.array(
                [price(term, len(model.rows.study.covariates)) for term in present + new]
            )
            scales = Scales(np.append(variances, trial.own_variances), self._noise)
            chosen = select_terms(
                [loss], scales, np.append(self._home_terms, np.zeros(len(new))), prices
            )
            kept = [term for term, variance in zip(present + new, chosen, strict=True) if variance]
            if kept == present:
                return
            self._design, self._home_terms = (
                model.design(Terms.of(shared + kept)),
                chosen[chosen > 0],
            )
            self._settle()

    def _move_cuts(self) -> Array:
        """Fit again with any knots moved that the rows ask for. Gives the moves."""
        model, design, mean = self._model, self._design, self._posterior.mean
        if self._is_common or not len(design.terms):
            return np.zeros((0, 3))
        sample = model.sample(design, mean, self._path)
        if len(cuts := own_cuts(design, mean, sample, model.noise * self._noise)):
            self._design = replace(design, inputs=design.inputs.with_cuts(cuts))
            self._settle()
        return cuts

    def _kept(self, cuts: Array) -> SiteWeights:
        prior = self._prior
        factors = prior.uncertain_variances(self._posterior, 1 / self._group.share_of_rows)
        wider = self._given(prior.distribution(factors).quadratic())
        scales = prior.variances[: len(factors)] * factors
        return SiteWeights.of(self._design, self._posterior.mean, wider, scales, cuts)

    def _first_errors(self) -> Array:
        columns = np.hstack(self._model.columns(self._design, 0))
        spread = columns @ self._posterior.covariance.astype(columns.dtype)
        return np.asarray(np.sqrt(np.abs(np.einsum("ij,ij->i", spread, columns))), float)


def _path(model: SiteModel, repeats: int, steps: list[tuple[Design, Array]], index: int) -> Array:
    found = [model.predictions(design, weights, index) for design, weights in steps]
    return model.path(index, found[:1] * repeats + found[1:])
