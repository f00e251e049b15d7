"""A survival study's model, as it is stored: relative hazards, and each arm's levels over time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.models.fitted import PosteriorModel, SiteWeights
from causalrff.common.models.hazards import Hazards
from causalrff.common.models.likelihoods import PoissonLikelihood
from causalrff.common.models.prediction import Prediction
from causalrff.common.records import Array, Record, expect, expect_shape
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class SurvivalModel(Record):
    """It predicts the risk by the end of its last interval."""

    causes: tuple[PosteriorModel, ...]  # the event's, and then any competing event's
    ends: Array  # (intervals,), as shares of the horizon
    levels: Array  # (causes, 1 + draws, arms, intervals): the estimate, and then draws about it

    def until(self, time: float) -> "SurvivalModel":
        """The model of the risk by an earlier `time`, as a share of the horizon."""
        ends = np.append(self.ends[:-1][self.ends[:-1] < time], time)
        return replace(self, ends=ends, levels=self.levels[..., : len(ends)])

    def of_site(self, site: int) -> "SurvivalModel":
        """The model without the weights of any but the `site` at this place."""
        return replace(self, causes=tuple(each.of_site(site) for each in self.causes))

    def with_own(self, own: Mapping[int, SiteWeights]) -> "SurvivalModel":
        """With the `own` weights of the sites at some places, in place of their groups'."""
        event = {site: replace(each, competing=None) for site, each in own.items()}
        competing = {site: each.competing for site, each in own.items() if each.competing}
        causes = map(PosteriorModel.with_own, self.causes, (event, competing))
        return replace(self, causes=tuple(causes))

    def check(self, study: Study, sites: int) -> None:
        """Raise `MalformedError` unless it can predict for this `study` at so many `sites`."""
        expect(study.outcome.horizon and len(self.causes) in (1, 2), "it does not fit its plan")
        for each in self.causes:
            each.check(study, sites)
        draws = {len(own.draws) for each in self.causes for own in each.weights}
        expect(len(draws) == 1, "the draws do not match")
        expect_shape("ends", self.ends, range(1, 2**12))
        expect_shape(
            "levels", self.levels, len(self.causes), *draws, len(study.arms), len(self.ends)
        )
        rising = np.all(np.diff(self.ends, prepend=0) > 0)
        expect(rising and np.all(self.levels >= 0), "a level or a time is out of range")

    def predict(self, study: Study, covariates: Array, site: int, arm: int = 1) -> Prediction:
        """For the `study`'s patients with these `covariates`, at this `site` and in this `arm`."""
        event, competing = self.causes[0], np.zeros((1, self.levels.shape[1], 1, 1))
        if len(self.causes) > 1:
            # Every model's draws come from the same normals, so these take theirs in reverse.
            order = -np.arange(self.levels.shape[1])
            competing = self._hazards(1, self.causes[1].predictions(covariates, site)[:, order])

        def risks(predictions: Array) -> Array:
            other = competing[:, : predictions.shape[1]]
            return Hazards(self.ends, self._hazards(0, predictions), other).risk[..., -1]

        return event.predict_through(risks, study, covariates, site, arm)

    def _hazards(self, cause: int, predictions: Array) -> Array:
        relative = PoissonLikelihood(float(self.causes[cause].centre)).relative(predictions)
        return np.asarray(relative[..., None] * self.levels[cause, : predictions.shape[1]])
