"""A latent study's model, as it is stored: the measured model, and the bias to take off it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from causalrff.common.models.fitted import PosteriorModel, SiteWeights
from causalrff.common.models.latent.bias import OUTCOME_TERMS, MetropolisSampler, Separation
from causalrff.common.models.latent.measurement import Measurement
from causalrff.common.models.likelihoods import likelihood
from causalrff.common.models.prediction import Prediction
from causalrff.common.records import (
    Array,
    Record,
    expect,
    expect_shape,
    expect_whole,
    symmetric,
    triangle_size,
)
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class BiasDraws(Record):
    """One peer group's weights. In each array, the estimate comes first and then draws about it."""

    error: Array  # (1 + draws, triangle of k): in V
    treatment: Array  # (1 + draws, k + direct columns)
    outcome: Array  # (1 + draws, 3k)


@dataclass(frozen=True, eq=False)
class Correction(Record):
    """A site whose group lent no weights has one bias for all of its patients."""

    measurement: Measurement
    sampler: MetropolisSampler | None
    groups: tuple[BiasDraws, ...]
    source: Array  # (sites,): whose weights each site has, or −1
    intercept: Array  # (sites,): in the treatment model, from the site's treated share
    treated_share: Array  # (sites,)
    bias: Array  # (sites,), without weights
    variance: Array  # (sites,): what that bias adds to an effect's
    # (): for the average, the variance that the bias adds, over what the draws would say. It holds
    # the clusters, and the covariance with the measured model.
    sandwich_ratio: Array

    def of_site(self, site: int) -> "Correction":
        """Without the weights of any but the `site` at this place."""
        one, source = slice(site, site + 1), self.source[site]
        lines = self.intercept[one], self.treated_share[one], self.bias[one], self.variance[one]
        groups = () if source < 0 else (self.groups[source],)
        place = np.minimum(self.source[one], 0)
        return Correction(
            self.measurement, self.sampler, groups, place, *lines, self.sandwich_ratio
        )

    def with_new_site(self, bias: float, variance: float) -> "Correction":
        """With one more site, whose patients all have this `bias`, which adds this `variance`."""
        return replace(
            self,
            source=np.append(self.source, -1),
            intercept=np.append(self.intercept, 0),
            treated_share=np.append(self.treated_share, self.treated_share.mean()),
            bias=np.append(self.bias, bias),
            variance=np.append(self.variance, variance),
        )


@dataclass(frozen=True, eq=False)
class LatentModel(Record):
    measured: PosteriorModel
    correction: Correction

    def of_site(self, site: int) -> "LatentModel":
        """The model without the weights of any but the `site` at this place."""
        return LatentModel(self.measured.of_site(site), self.correction.of_site(site))

    def with_own(self, own: Mapping[int, SiteWeights]) -> "LatentModel":
        """With the `own` weights of the sites at some places, in place of their groups'."""
        return replace(self, measured=self.measured.with_own(own))

    def check(self, study: Study, sites: int) -> None:
        """Raise `MalformedError` unless it can predict for this `study` at so many `sites`."""
        self.measured.check(study, sites)
        correction, covariates = self.correction, len(study.covariates)
        correction.measurement.check(len(self.measured.design.inputs.owner), covariates)
        k, direct = correction.measurement.dimension, len(correction.measurement.direct)
        expect_whole("source", correction.source, -1, len(correction.groups) - 1, sites)
        for name in ("intercept", "treated_share", "bias", "variance"):
            expect_shape(name, getattr(correction, name), sites)
        expect_shape("sandwich_ratio", correction.sandwich_ratio)
        scales = np.append(correction.variance, correction.sandwich_ratio)
        expect(np.all(scales >= 0), "a scale is out of range")
        for each in correction.groups:
            expect_shape("error", each.error, range(3, 2**12), triangle_size(k))
            expect_shape("treatment", each.treatment, len(each.error), range(k, k + direct + 1))
            expect_shape("outcome", each.outcome, len(each.error), OUTCOME_TERMS * k)
        # Any other array that does not fit the rest fails here.
        self.predict(study, np.zeros((1, covariates)), int(np.argmax(correction.source)))

    def predict(self, study: Study, covariates: Array, site: int) -> Prediction:
        """For patients of the `study` with these `covariates`, at the `site` in this place."""
        plain, correction = self.measured.predict(study, covariates, site), self.correction
        if correction.source[site] < 0:
            share, variance = correction.treated_share[site], correction.variance[site]
            change = correction.bias[site] * np.array([share, share - 1])
        else:
            changes = self._changes(study, covariates, site)
            effects, change = changes[..., 1] - changes[..., 0], changes[0]
            variance = np.mean((effects[1:] - effects[0]) ** 2, axis=0) * correction.sandwich_ratio
        outcomes = np.column_stack([plain.outcome_control, plain.outcome_treated]) + change
        if study.outcome.kind.is_risk:
            outcomes = np.clip(outcomes, 0, 1)
        margin = np.maximum(plain.effect_high - plain.effect, plain.effect - plain.effect_low)
        margin = np.sqrt(margin**2 + ndtri(0.975) ** 2 * variance)
        effect, bound = outcomes[:, 1] - outcomes[:, 0], study.outcome.kind.largest_effect
        low, high = np.clip([effect - margin, effect + margin], -bound, bound)
        return Prediction(effect, low, high, outcomes[:, 0], outcomes[:, 1], plain.outside)

    def _changes(self, study: Study, covariates: Array, site: int) -> Array:
        """(1 + draws, rows, arms): what to add to the measured model's mean outcomes."""
        measured, correction = self.measured, self.correction
        own, draws = (
            measured.weights[measured.source[site]],
            correction.groups[correction.source[site]],
        )
        design, k = replace(measured.design, terms=own.terms), correction.measurement.dimension
        link = likelihood(study.outcome.kind.likelihood, float(measured.centre), float(measured.sd))
        seen = design.predictions(design.columns(covariates, measured.as_if_known), own.draws[0])
        values = design.inputs.values(covariates)
        belief = correction.measurement.belief(values, draws.treatment.shape[1] - k)
        columns, found, refinement = np.hstack([belief.mean, belief.direct]), [], None
        for error, treatment, outcome in zip(
            draws.error, draws.treatment, draws.outcome, strict=True
        ):
            predictions = correction.intercept[site] + columns @ treatment
            apart = Separation(belief, predictions, treatment[:k], symmetric(error))
            if correction.sampler:
                if refinement is None:
                    refinement = (
                        correction.sampler.refine(apart.chance, apart.spread)[0] - apart.steps
                    )
                apart.steps += refinement
            found.append(apart.outcomes(link, seen, outcome) - link.mean(seen))
        return np.array(found)
