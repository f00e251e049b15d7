"""A model whose intervals come from resampled fits."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.format1.heads import Heads, scaled_likelihood, treatment_likelihood
from causalrff.common.models.format1.network import Network
from causalrff.common.models.format1.sampler import Sampler, arm_outcomes
from causalrff.common.models.prediction import Prediction
from causalrff.common.records import Array, Record, expect, expect_shape
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class LatentWeights(Record):
    network: Network
    levels: Array  # (sites,), taken off each site's outcomes
    weights: Array  # (sites, 1 + refits, size)


@dataclass(frozen=True, eq=False)
class ResampledModel(Record):
    """Every site's weights. Of each table's columns, the first is the fit; the rest resample it."""

    heads: Heads
    treated_share: Array  # (sites,)
    outcome: Array  # (sites, 1 + draws, features)
    propensity: Array  # (sites, features), or (sites, 0) in a trial
    width: Array  # (): half an interval, in standard deviations of the resampled fits
    latent: LatentWeights | None

    def of_site(self, site: int) -> "ResampledModel":
        """The model without the weights of any but the `site` at this place."""
        one, latent = slice(site, site + 1), self.latent
        if latent is not None:
            latent = LatentWeights(latent.network, latent.levels[one], latent.weights[one])
        shares, outcome = self.treated_share[one], self.outcome[one]
        return ResampledModel(self.heads, shares, outcome, self.propensity[one], self.width, latent)

    def check(self, study: Study, sites: int) -> None:
        heads = self.heads
        heads.check(study)
        expect_shape("width", self.width)
        expect_shape("treated_share", self.treated_share, sites)
        expect_shape("outcome", self.outcome, sites, range(3, 2**12), heads.outcome.size)
        size = heads.propensity.size if heads.propensity else 0
        expect_shape("propensity", self.propensity, sites, size)
        if self.latent is not None:
            network = self.latent.network
            network.check(study)
            expect(study.confounding == "latent", "the study has no latent model")
            expect_shape("levels", self.latent.levels, sites)
            expect_shape("weights", self.latent.weights, sites, range(3, 2**12), network.size)

    def predict(self, study: Study, covariates: Array, site: int) -> Prediction:
        """For patients of the `study` with these `covariates`, at the `site` in this place."""
        inputs = self.heads.scaling.inputs(study, covariates)
        head, share = self.heads.outcome, float(self.treated_share[site])
        scores = head.arm_scores(head.features(inputs), self.outcome[site], share)
        outcomes = scaled_likelihood(study, self.heads.scaling).mean(np.stack(scores))
        if self.latent is not None:
            cases = self._cases(study, inputs, outcomes[:, :, 0], site)
            outcomes = _latent_outcomes(study, self.latent, site, covariates, cases, share)
        effects = outcomes[1] - outcomes[0]
        margin = self.width * effects[:, 1:].std(axis=1, ddof=1)
        bound = study.outcome.kind.largest_effect
        low, high = np.clip([effects[:, 0] - margin, effects[:, 0] + margin], -bound, bound)
        outside = self.heads.scaling.are_outside(study, covariates)
        return Prediction(effects[:, 0], low, high, outcomes[0, :, 0], outcomes[1, :, 0], outside)

    def _cases(self, study: Study, inputs: Array, means: Array, site: int) -> list[Array]:
        """The (treatment, outcome, probability) rows that sum over p(w | x)·p(y | x, w)."""
        scaling, propensity = self.heads.scaling, self.heads.propensity
        if propensity is None:
            treated = np.full(len(inputs), study.treatment.probability)
        elif 0 < self.treated_share[site] < 1:
            scores = propensity.features(inputs) @ self.propensity[site]
            treated = treatment_likelihood(scaling).mean(scores)
        else:
            treated = np.full(len(inputs), self.treated_share[site])
        cases = []
        for arm, (mean, chance) in enumerate(zip(means, (1 - treated, treated), strict=True)):
            if study.outcome.kind.is_risk:
                nodes = [(0.0, 1 - mean), (1.0, mean)]
            else:
                # Three-point Gauss–Hermite quadrature.
                gap = np.sqrt(3 * self.heads.outcome.noise) * scaling.outcome_sd
                nodes = [(mean - gap, 1 / 6), (mean, 2 / 3), (mean + gap, 1 / 6)]
            cases += [np.array(np.broadcast_arrays(arm, y, chance * p)) for y, p in nodes]
        return cases


def _latent_outcomes(
    study: Study,
    latent: LatentWeights,
    site: int,
    covariates: Array,
    cases: list[Array],
    share: float,
) -> Array:
    """(2, rows, columns)"""
    network, level, weights = latent.network, latent.levels[site], latent.weights[site]
    outcomes = np.full((2, len(covariates), len(weights)), level)
    for treatment, outcome, chance in cases:
        rows = network.observe(study, covariates, treatment, outcome - level, share)
        for column, flat in enumerate(weights):
            sampler = Sampler.of(study, network.dimension, refined=column == 0)
            outputs = sampler.outputs(network, network.unpack(flat), rows)
            outcomes[:, :, column] += chance * arm_outcomes(study, network, outputs, share)
    return outcomes
