"""A fitted outcome model, as it is stored: a design, and draws of its weights for each site."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from causalrff.common.kernels.inputs import level_counts
from causalrff.common.kernels.terms import Terms
from causalrff.common.models.design import Design
from causalrff.common.models.likelihoods import likelihood
from causalrff.common.models.linear import Posterior
from causalrff.common.models.prediction import Prediction
from causalrff.common.records import Array, Record, expect, expect_shape, expect_whole
from causalrff.common.study.plan import Study

DRAWS = 64  # which give an interval's width to about a tenth


def new_site_factor(sites: int) -> float:
    """From so many `sites`' mean squared distance from their mean, to that of one more site."""
    return (sites + 1) / (sites - 1)


@dataclass(frozen=True, eq=False)
class SiteWeights(Record):
    """The outcome model at one site, or at any site of one peer group."""

    terms: Terms
    cuts: Array  # (cuts, 3): where the site moved a knot, for `Inputs.with_cuts`
    draws: Array  # (1 + draws, columns): the posterior mean, and then draws about it
    left_out: Array  # (arms,): each part's prior variance in the directions that have no feature
    competing: "SiteWeights | None" = None  # what a site keeps of a competing event's model

    @classmethod
    def of(
        cls, design: Design, mean: Array, spread: Posterior, scales: Array, cuts: Array
    ) -> "SiteWeights":
        """The `mean` of a `design`'s weights, with the covariance of `spread`.

        What the features leave out of a part has the same factor in `scales` as its last feature.
        The `cuts` are those that the design's inputs have.
        """
        part = design.features.part
        last = [np.flatnonzero(part == each)[-1] for each in range(design.part_count)]
        draws = Posterior(mean, spread.covariance).draws(DRAWS)
        return cls(design.terms, cuts, draws, design.features.left_out * scales[last])


@dataclass(frozen=True, eq=False)
class PosteriorModel(Record):
    design: Design
    centre: Array  # (): the likelihood's
    sd: Array  # ()
    design_effect: Array  # (): how many times wider clusters make a variance
    as_if_known: Array  # (covariates,): 1 where patients who lack it borrow from those who have it
    source: Array  # (sites,): whose weights each site has
    weights: tuple[SiteWeights, ...]

    def of_site(self, site: int) -> "PosteriorModel":
        """The model without the weights of any but the `site` at this place."""
        return replace(
            self, source=np.zeros(1, np.int64), weights=(self.weights[self.source[site]],)
        )

    def with_own(self, own: Mapping[int, SiteWeights]) -> "PosteriorModel":
        """With the `own` weights of the sites at some places, in place of their groups'."""
        chosen = [own.get(site, self.weights[at]) for site, at in enumerate(self.source)]
        distinct = list(dict.fromkeys(chosen))
        places = {each: at for at, each in enumerate(distinct)}
        return replace(
            self, source=np.array([places[each] for each in chosen]), weights=tuple(distinct)
        )

    def with_new_site(self) -> "PosteriorModel":
        """With one more site, which is like any of the others. Their weights must be their groups'.

        Its weights are the sites' mean, and its draws come from each group in proportion.
        """
        sites, draws = len(self.source), np.array([each.draws for each in self.weights])
        mean, count = draws[self.source, 0].mean(axis=0), draws.shape[1] - 1
        drawn = np.sort(self.source)[(2 * np.arange(count) + 1) * sites // (2 * count)]
        apart = np.sqrt(new_site_factor(sites)) * (draws[drawn, 0] - mean)
        about = apart + draws[drawn, 1 + np.arange(count)] - draws[drawn, 0]
        new = replace(
            self.weights[0],
            draws=np.vstack([mean, mean + about], dtype="f4", casting="same_kind"),
            left_out=np.mean([self.weights[at].left_out for at in self.source], axis=0),
        )
        source = np.append(self.source, len(self.weights))
        return replace(self, source=source, weights=(*self.weights, new))

    def check(self, study: Study, sites: int) -> None:
        """Raise `MalformedError` unless it can predict for this `study` at so many `sites`."""
        expect_whole("source", self.source, 0, len(self.weights) - 1, sites)
        expect(self.design_effect >= 1 and self.sd > 0, "a scale is out of range")
        expect_whole("as_if_known", self.as_if_known, 0, 1, len(study.covariates))
        for each in self.weights:
            each.terms.check(self.design.inputs, self.design.part_count)
            columns = len(replace(self.design, terms=each.terms).part)
            expect_shape("draws", each.draws, range(3, 2**12), columns)
            self.design.inputs.with_cuts(each.cuts)
            expect_shape("left_out", each.left_out, len(study.arms))
        # Any other array that does not fit the rest fails here.
        self.predict(study, np.zeros((1, len(level_counts(study)))), 0)

    def predict(self, study: Study, covariates: Array, site: int, arm: int = 1) -> Prediction:
        """For the `study`'s patients with these `covariates`, at this `site` and in this `arm`."""
        link = likelihood(study.outcome.kind.likelihood, float(self.centre), float(self.sd))
        return self.predict_through(link.mean, study, covariates, site, arm)

    def predictions(self, covariates: Array, site: int) -> Array:
        """(rows, 1 + draws, arms), before any link, for these `covariates` at this `site`."""
        own = self.weights[self.source[site]]
        design = replace(
            self.design, terms=own.terms, inputs=self.design.inputs.with_cuts(own.cuts)
        )
        return design.predictions(design.columns(covariates, self.as_if_known), own.draws)

    def predict_through(
        self, mean: Callable[[Array], Array], study: Study, covariates: Array, site: int, arm: int
    ) -> Prediction:
        """`predict` for a `study`'s `covariates`, `site` and `arm`, through a link's `mean`."""
        predictions, kind = self.predictions(covariates, site), study.outcome.kind
        outcomes = mean(predictions)
        effects = outcomes[:, :, arm] - outcomes[:, :, 0]
        step = np.sqrt(self.weights[self.source[site]].left_out[arm]) / 2
        omitted = (mean(predictions[:, :1] + step) - mean(predictions[:, :1] - step))[:, 0, arm]
        variance = (
            np.mean((effects[:, 1:] - effects[:, :1]) ** 2, axis=1) * self.design_effect
            + omitted**2
        )
        effect, margin, bound = effects[:, 0], ndtri(0.975) * np.sqrt(variance), kind.largest_effect
        low, high = np.clip([effect - margin, effect + margin], -bound, bound)
        return Prediction(
            effect,
            low,
            high,
            outcomes[:, 0, 0],
            outcomes[:, 0, arm],
            self.design.inputs.are_outside(covariates),
        )
