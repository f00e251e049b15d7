"""A site's own models: what the others' rows say, and then its own rows. They stay at the site."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.cuts import own_cuts
from causalrff.common.models.design import Design
from causalrff.common.models.fitted import DRAWS, SiteWeights
from causalrff.common.models.linear import Posterior, Quadratic, held_out_shifts
from causalrff.common.models.nuisance import OUTCOME
from causalrff.common.models.selection import Scales, learned_variances, price, select_terms
from causalrff.common.models.site_prior import SitePrior
from causalrff.common.queries.base import Checked, Witness
from causalrff.common.queries.fit import FitState, Lender
from causalrff.common.queries.group import PeerGroup
from causalrff.common.queries.lending import home_targets, is_fitted, is_one_for_all, reserves
from causalrff.common.queries.nominate import best_terms
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.site_model import SiteModel
from causalrff.common.records import Array, Record, expect, expect_shape, symmetric, triangle_size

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


@dataclass(frozen=True, eq=False)
class FinalFit(Checked):
    """All that a site needs for its own models. A run has only one."""

    state: FitState
    posteriors: tuple[GroupPosterior, ...]  # one for each model

    @property
    def group(self) -> PeerGroup:
        return self.state.pool.group

    def at_home(self, rows: Rows) -> dict[str, "HomeModel"]:
        """Each nuisance model by its name, on a site's `rows`."""
        names = [model.name for model in self.group.kernels.models(rows.study)]
        return rows.latest(
            "home",
            self.digest,
            lambda: {name: HomeModel(rows, self, at) for at, name in enumerate(names)},
        )

    def check(self, site: Witness) -> None:
        expect(len(self.posteriors) == len(self.state.paths), "there is not one fit for each model")
        for index, (each, path) in enumerate(zip(self.posteriors, self.state.paths, strict=True)):
            self.state.check_terms(index, each.terms)
            features, terms = (
                self.group.kernels.features(site.rows.study, index).size,
                len(each.terms),
            )
            shared = self.group.shared_features(site.rows.study, index).max() if path.steps else 0
            expect_shape("variances", each.variances, features + terms)
            expect_shape("noise", each.noise)
            expect_shape("shift", each.shift, range(shared + terms, features + terms + 1))
            expect_shape("precision", each.precision, triangle_size(len(each.shift)))
            expect(np.all(each.variances > 0) and each.noise > 0, "a variance is out of range")
            expect(
                not path.steps or np.isin(each.terms, path.steps[-1].terms).all(),
                "a term was not tested",
            )
        site.commit("final fit", self.digest)


class HomeModel:
    """The model at an `index` of a `final` fit, given all of a site's `rows`.

    Attributes:
        design: Its columns. A site that lent on no term may have grown some of its own.
        posterior: That of its weights.
        likelihood: Turns a prediction into a mean.
    """

    def __init__(self, rows: Rows, final: FinalFit, index: int) -> None:
        group, sent, layout = final.group, final.posteriors[index], final.group.kernels.layout
        nuisance = group.kernels.models(rows.study)[index]
        targets = home_targets(rows, layout, nuisance)
        if is_common := is_one_for_all(group.roster, nuisance.name):
            targets = Lender.at(rows, final.state, index, 0).model.targets
        self._model = model = SiteModel(rows, group.kernels, index, group.own, targets, None)
        self._noise = float(sent.noise)
        self.likelihood = model.likelihood
        self.design = model.design(final.state.pool.candidates.take(sent.terms).terms)
        self._steps: list[tuple[Design, Array]] = []
        others = sent.loss + self._own_part(rows, final, index) * (-1 / self._noise)
        self._prior = SitePrior(self.design, others, sent.variances, group.within[index])
        self._borrowed = self._prior.distribution().quadratic()
        self._home_terms, self._repeats = np.zeros(0), _REPEATS if self._steps else 1
        self._study_share = group.share_of_rows
        # A known propensity leaves no bias for a loose baseline to mend.
        self._loosened = nuisance.name == OUTCOME and len(final.posteriors) > 1
        self._settle()
        lent = reserves(group.roster, group.members)[group.members.index(rows.place)]
        alone = not (lent and group.clearance) and is_fitted(rows.study, nuisance.name)
        if alone and not is_common and rows.count >= _LEAST_ROWS_FOR_TERMS:
            self._grow_terms(sent.variances, group.roster.min_cell)
        self._cuts = np.zeros((0, 3))
        if nuisance.name == OUTCOME and len(self.design.terms) and not is_common:
            self._cuts = own_cuts(
                self.design,
                self.posterior.mean,
                model.sample(self.design, self.posterior.mean, self._path),
                model.noise * self._noise,
            )
        if len(self._cuts):
            self.design = replace(self.design, inputs=self.design.inputs.with_cuts(self._cuts))
            self._settle()

    def weights(self) -> SiteWeights:
        """What the site keeps, to predict from."""
        factors = self._prior.uncertain_variances(self.posterior, 1 / self._study_share)
        wider = self._given(self._prior.distribution(factors).quadratic())
        return SiteWeights.of(
            self.design,
            self.posterior.mean,
            wider,
            self._prior.variances[: len(factors)] * factors,
            self._cuts,
        )

    def predictions(self, covariates: Array, as_if_known: Array | None = None) -> Array:
        """(rows, arms) at `covariates`, from all rows. See `Design.values` for `as_if_known`."""
        return self.design.predictions(
            self.design.columns(covariates, as_if_known), self.posterior.mean
        )

    def fitted(self, index: int) -> Array:
        """(rows,): the predictions for chunk `index` in its own arms, from all the rows."""
        return self._model.predictions(self.design, self.posterior.mean, index)

    def held_out(self, index: int) -> tuple[Array, ...]:
        """(rows, arms) three times for chunk `index`, in predictions that `likelihood` makes means.

        They are each row's without it or its cluster; each row's from all the rows; and how far
        leaving that row out moves the chunk's average.
        """
        design, (columns, fitted, shifts) = self.design, self._left_out(index)
        contrasts = design.contrasts(self._model.chunk(index).arm)
        parts = np.equal.outer(design.slot, range(design.part_count + 1)).astype(np.float32)
        average = np.mean(columns / contrasts[:, design.part], axis=0)
        drift = shifts @ (parts * average[:, None])
        shifts *= columns
        held_out = fitted + shifts @ parts
        by_part = held_out / contrasts, fitted / contrasts, drift
        return tuple(design.by_arm(each.astype(float)) for each in by_part)

    def held_out_shifts(self, index: int) -> Array:
        """(rows, columns): how the weights move without each row or cluster of chunk `index`."""
        return self._left_out(index)[2]

    def _left_out(self, index: int) -> tuple[Array, Array, Array]:
        """Chunk `index`'s columns, its predictions by slot, and its `held_out_shifts`."""
        model, design, mean = self._model, self.design, self._scoring.mean
        chunk, found = model.chunk(index), model.linearised(self._path, index)
        columns = np.hstack(model.columns(design, index))
        parts = np.equal.outer(design.slot, range(design.part_count + 1)).astype(np.float32)
        fitted = columns @ (parts * mean[:, None].astype(np.float32))
        weights = found.weights / (model.noise * self._noise)
        residuals, starts = (
            found.responses - fitted.sum(axis=1),
            model.rows.cluster_starts(chunk.at),
        )
        shifts = held_out_shifts(columns, weights, residuals, self._scoring.covariance, starts)
        return columns, fitted, shifts

    def errors(self, index: int) -> Array:
        """(rows,): the posterior SD of each prediction in chunk `index`, in the row's own arm.

        A site with more than one chunk has small errors, and its first chunk's mean stands for all.
        """
        return (
            self._first_errors
            if index == 0
            else np.full(len(self._model.chunk(index).at), self._first_errors.mean())
        )

    def error_draws(self, noise_only: bool) -> Array:
        """(rows, draws, arms): errors in chunk 0's held-out predictions, or their `noise_only`.

        With Σ the posterior's covariance and P the prior's precision, the noise's is Σ − ΣPΣ.
        """
        covariance, variances = self._scoring.covariance, self._prior.variances.copy()
        if self._loosened:
            variances[: self.design.features.size] *= self._prior.loose_baseline()
        scaled = noise_only * covariance[:, : len(variances)] / np.sqrt(variances)
        sizes, directions = np.linalg.eigh(covariance - scaled @ scaled.T)
        # The symmetric root does not depend on the directions' signs, which rounding can turn.
        root = (directions * np.sqrt(np.maximum(sizes, 0))) @ directions.T
        draws = np.random.default_rng(0).standard_normal((DRAWS, len(sizes))) @ root
        return self.design.predictions(self.design.columns(self._model.chunk(0).covariates), draws)

    @cached_property
    def _first_errors(self) -> Array:
        columns = np.hstack(self._model.columns(self.design, 0))
        spread = columns @ self.posterior.covariance.astype(columns.dtype)
        return np.asarray(np.sqrt(np.abs(np.einsum("ij,ij->i", spread, columns))), float)

    @cached_property
    def _scoring(self) -> Posterior:
        if not self._loosened:
            return self.posterior
        return self._given(self._prior.distribution(self._prior.loose_baseline()).quadratic())

    def _own_part(self, rows: Rows, final: FinalFit, index: int) -> Quadratic:
        """What this site lent to the group's posterior. Its rows must not count twice."""
        sent, steps = final.posteriors[index], final.state.paths[index].steps
        size, terms = len(sent.shift), len(sent.terms)
        if not steps:
            return Quadratic(np.zeros((size, size)), np.zeros(size))
        lender = Lender.at(rows, final.state, index, len(steps) - 1)
        leading, lent = np.arange(lender.shared), lender.lent(steps[-1].terms)
        chosen = lent.take(
            np.append(leading, lender.shared + np.searchsorted(steps[-1].terms, sent.terms))
        )
        self._steps = [Lender.at(rows, final.state, index).latest]
        return chosen.placed(np.append(leading, np.arange(size - terms, size)), size)

    def _path(self, index: int) -> Array:
        found = [self._model.predictions(design, weights, index) for design, weights in self._steps]
        return np.column_stack([self._model.no_path(index), *found[:1] * self._repeats, *found[1:]])

    def _settle(self) -> None:
        """Newton's method. The path ends one step short, where the posterior's loss was taken."""
        model = self._model
        judged = len(model.rows.leading(_SETTLING_CHUNKS))
        for _ in range(_MOST_STEPS):
            self._loss = model.loss(self.design, self._path) * (1 / self._noise)
            self.posterior = self._given(self._borrowed)
            self._steps.append((self.design, self.posterior.mean))
            if model.unsettled(self._path, _SETTLING_CHUNKS) <= _SETTLED * judged:
                break
        self._steps.pop()

    def _given(self, prior: Quadratic) -> Posterior:
        """The posterior. Each own input learns its variance, since a rare one may be strong."""
        size, borrowed, shareable = len(self._loss.shift), len(prior.shift), self.design.shareable
        loss = self._loss + prior.placed(np.arange(borrowed), size)
        loss = loss + Quadratic.prior(self._home_terms).placed(np.arange(borrowed, shareable), size)
        if shareable < size:
            variances = learned_variances(loss.marginal(shareable), self.design.own_variances)
            loss = loss + Quadratic.prior(variances).placed(np.arange(shareable, size), size)
        return loss.posterior()

    def _grow_terms(self, variances: Array, min_cell: int) -> None:
        model, shared = self._model, self.design.terms.each
        for _ in range(_TERM_ROUNDS):
            present = self.design.terms.each[len(shared) :]
            new = best_terms(model, self.design, self.posterior.mean, self._path, min_cell)
            if not new:
                return
            trial = model.design(Terms.of(shared + present + new))
            # The own inputs stand with the features, before the candidates.
            order = np.r_[
                : len(variances),
                trial.shareable : len(trial.part),
                len(variances) : trial.shareable,
            ]
            loss = model.loss(trial, self._path).take(order)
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
            self.design, self._home_terms = (
                model.design(Terms.of(shared + kept)),
                chosen[chosen > 0],
            )
            self._settle()
