"""The nuisance models as a coordinator sends them, and each row's contribution to their fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import CLIP, Nuisances
from causalrff.common.kernels.features import Features, Standardiser
from causalrff.common.kernels.inputs import Inputs
from causalrff.common.models.hazards import Hazards, Stays, widths
from causalrff.common.models.likelihoods import PoissonLikelihood, likelihood
from causalrff.common.models.nuisance import (
    COMPETING_EVENT,
    OUTCOME,
    PROPENSITIES,
    PROPENSITY_ARM,
    RECORDED,
    NuisanceModel,
    nuisance_models,
)
from causalrff.common.models.propensity import arm_probabilities, pairwise_targets
from causalrff.common.privacy.budget import outcome_plan
from causalrff.common.privacy.exact import MOST_TERMS, UnitRows, snap
from causalrff.common.queries.fit import FIT
from causalrff.common.queries.noisy.base import BareRows, Contributions, NoisyQuery
from causalrff.common.queries.noisy.counts import checked_values
from causalrff.common.queries.pursue import PURSUE, TRIALS, Bends
from causalrff.common.queries.survival.life_table import MOST_INTERVALS
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.cohort import CAUSES, COMPETING, EVENT
from causalrff.common.study.plan import Study

_ANY = range(MOST_TERMS)


@dataclass(frozen=True, eq=False)
class Columns(Record):
    """The features of every part of every model."""

    inputs: Inputs
    standardiser: Standardiser
    features: Features

    def of(self, patients: BareRows) -> Array:
        """(rows, features) of the `patients`, as `Features` gives them but without rounding."""
        return np.asarray(patients.keep(self.digest, lambda: self._exactly(patients)))

    def _exactly(self, patients: BareRows) -> Array:
        rotation, frequencies = self.features.rotation, self.features.frequencies
        expect_shape("rotation", rotation, _ANY, _ANY)
        expect_shape("frequencies", frequencies, _ANY, _ANY)
        expect_shape("offset", self.features.offset, rotation.shape[1])
        flat = (a.ndim < 2 and a.size < MOST_TERMS for a in self.standardiser.arrays().values())
        expect(all(flat), "the standardiser is wrong")
        linear = snap(self.standardiser(checked_values(self.inputs, patients)))
        phases = (linear[:, : len(frequencies)] @ snap(frequencies)).astype(np.float32)
        raw = snap(np.hstack([linear, np.cos(phases), np.sin(phases)]))
        return snap(raw @ snap(rotation) + self.features.offset)


@dataclass(frozen=True, eq=False)
class SiteModels(Record):
    """One site's `nuisance_models`, as they stand. Nothing is fitted at home."""

    columns: Columns
    links: Array  # (models, 2): each likelihood's centre and sd
    contrasts: Array  # (arms, parts): what each part is multiplied by in each arm
    weights: Array  # (models, parts, features)
    stated: Array  # (arms,): the probabilities of a trial
    ends: Array  # (intervals,), as shares of any horizon
    levels: Array  # (causes, arms, intervals): each hazard's, where its relative one is 1

    def models(self, study: Study) -> list[NuisanceModel]:
        """Which of the `study`'s they are."""
        return nuisance_models(study, len(self.links) > len(nuisance_models(study, False)))

    def means(self, study: Study, features: Array) -> dict[str, Array]:
        """A `study`'s models' (rows, arms) means or relative hazards, at some `features`."""
        arms, models, found = len(study.arms), self.models(study), {}
        expect_shape("links", self.links, len(models), 2)
        expect_shape("contrasts", self.contrasts, arms, arms)
        expect_shape("weights", self.weights, len(models), arms, features.shape[1])
        expect_shape("stated", self.stated, arms)
        expect_shape("ends", self.ends, range(1, MOST_INTERVALS + 1))
        expect_shape("levels", self.levels, len(CAUSES), arms, len(self.ends))
        expect(np.all(widths(self.ends) > 0), "the intervals do not rise")
        for model, scales, weights in zip(models, self.links.tolist(), self.weights, strict=True):
            link = likelihood(model.likelihood, *scales)
            mean = link.relative if isinstance(link, PoissonLikelihood) else link.mean
            found[model.name] = mean(features @ snap(self.contrasts @ weights).T)
        return found

    def hazards(self, means: dict[str, Array]) -> Hazards:
        """(rows, arms, intervals), at these `means`."""
        other = means.get(COMPETING_EVENT, 0 * means[OUTCOME])[..., None] * self.levels[COMPETING]
        return Hazards.of(self.ends, means[OUTCOME][..., None] * self.levels[EVENT], other)

    def nuisances(self, study: Study, means: dict[str, Array], patients: BareRows) -> Nuisances:
        """A `study`'s `patients` in `outcome_units`, where the models have these `means`."""
        kind, ones = study.outcome.kind, np.ones(means[OUTCOME].shape)
        origin, unit = (0, 1) if kind.is_risk else self.links[0]
        expected = self.hazards(means).risk[..., -1] if kind.is_timed else means[OUTCOME]
        pairs = [means[name][:, 0] for name in PROPENSITIES if name in means]
        propensity = arm_probabilities(np.column_stack(pairs)) if pairs else ones * self.stated
        outcomes = (patients.outcome - origin) / unit, (expected - origin) / unit
        chances = propensity, means.get(RECORDED, ones), np.array(1 / CLIP)
        return Nuisances(patients.covariates, patients.treatment.astype(int), *outcomes, *chances)


@dataclass(frozen=True, eq=False)
class GradientRequest(Record):
    models: SiteModels
    scales: Array  # (features,): each one's factor
    gains: Array  # (parts,): each one's factor
    reach: Array  # (): a measurement's residual is divided by this
    round: Array  # (), so that weights which come again get fresh noise

    def residuals(self, study: Study, patients: BareRows) -> Iterator[tuple[Array, Array]]:
        """For each of a `study`'s models: the `patients`' residuals in each part, and their misfit.

        An event's residual is divided by the most that it could be, so no clipping biases its fit.
        """
        models, arm = self.models, patients.treatment.astype(int)
        expect_shape("gains", self.gains, len(study.arms))
        expect_shape("reach", self.reach)
        expect_shape("scales", self.scales, models.columns.features.size)
        means = models.means(study, models.columns.of(patients))
        for model in models.models(study):
            other, mean = PROPENSITY_ARM.get(model.name), means[model.name][patients.in_arm(study)]
            # The usual target of a propensity depends on which arms the other rows have.
            target = pairwise_targets(arm, other) if other else model.target(patients)
            if model.cause is not None:
                levels, stays = models.levels[model.cause], patients.follow_up[0]
                most = np.maximum(mean * (levels @ widths(models.ends))[arm], 1)
                mean = mean * Stays(models.ends, stays, arm, len(levels)).cumulative(levels)
                residual, misfit = (target - mean) / most, mean / most
            elif model.likelihood == "bernoulli":
                most = np.maximum(mean, 1 - mean)
                residual, misfit = (target - mean) / most, 1 - most
            else:
                residual = np.clip((target - mean) / self.reach, -1, 1)
                misfit = residual**2
            factors = (models.contrasts * self.gains)[arm] if model.parts > 1 else 1
            yield residual[:, None] * factors, np.where(np.isnan(target), 0, misfit)


@dataclass(frozen=True, eq=False)
class Gradient(Record):
    pull: Array  # (parts, features): the residuals times the features
    misfit: Array  # (): a measurement's squared residuals, or an event's curvature


@dataclass(frozen=True, eq=False)
class Gradients(Record):
    models: tuple[Gradient, ...]


class NoisyFit(NoisyQuery[GradientRequest, Gradients]):
    plain, request, reply = FIT, GradientRequest, Gradients
    max_rounds = 12  # the start's error has then faded, and more would only divide the budget
    sends = "The gradient of each model's loss, and one sum that says how well it fits."

    def reply_shapes(self, study: Study, request: GradientRequest) -> Shapes:
        shapes: Shapes = {}
        for at, model in enumerate(request.models.models(outcome_plan(study, self.outcome))):
            pull = model.parts, request.scales.size
            shapes |= {f"models#{at}.pull": pull, f"models#{at}.misfit": ()}
        return shapes

    def weight(self, array: str) -> float:
        # The outcome's model counts twice, since it sets the precision as well as the bias. A
        # misfit is one number, where a gradient has about 16 times as many.
        return (2 if array.startswith("models#0.") else 1) / (1 if "pull" in array else 16)

    def contributions(
        self, study: Study, patients: BareRows, request: GradientRequest
    ) -> Contributions:
        columns, scales = request.models.columns, request.scales
        key = columns.digest, scales.tobytes()
        scaled = patients.keep(key, lambda: UnitRows.of(columns.of(patients) * scales))
        found: Contributions = {}
        for at, (residuals, misfit) in enumerate(request.residuals(study, patients)):
            found |= {f"models#{at}.pull": (residuals, scaled), f"models#{at}.misfit": (misfit,)}
        return found


@dataclass(frozen=True, eq=False)
class BendRequest(Record):
    fit: GradientRequest
    trials: Array  # as in `PursueRequest`, along the features that follow the level
    length: Array  # (), by which each row's pulls are divided


class NoisyPursue(NoisyQuery[BendRequest, Bends]):
    """Each residual is the fit's so far, where a plain study's is that of the site's own lines."""

    plain, request, reply, max_rounds = PURSUE, BendRequest, Bends, PURSUE.max_rounds
    sends = "Sums of what the outcome's model leaves, times squares and cubes of the covariates."
    weights = {"pulls": 1}

    def contributions(
        self, study: Study, patients: BareRows, request: BendRequest
    ) -> Contributions:
        expect_shape("trials", request.trials, len(study.arms), 2, range(TRIALS + 1), _ANY)
        expect_shape("length", request.length)
        trials, residuals = snap(request.trials), next(request.fit.residuals(study, patients))[0]
        features = request.fit.models.columns.of(patients) * request.fit.scales
        inputs = snap(features[:, 1 : 1 + trials.shape[-1]])
        along, inputs = np.tensordot(inputs, trials, (1, 3))[..., None], inputs[:, None, None]
        second = along[:, :, 0] * inputs - trials[:, 0]
        third = (along[:, :, 1] ** 2 - 1) * inputs - 2 * along[:, :, 1] * trials[:, 1]
        pulls = residuals[:, :, None, None] * np.concatenate([second, third], axis=2)
        return {"pulls": (pulls.reshape(len(pulls), -1) / request.length,)}
