"""The scores' range and the bias that the models may leave, both found on made-up patients.

A *tuned* constant was chosen on `benchmarks.worlds.family_world`, with seeds below 1000.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logit

from causalrff.common.estimands.scores import CLIP, ESTIMANDS
from causalrff.common.models.hazards import rates, widths
from causalrff.common.models.nuisance import CENSORING, PROPENSITY_ARM
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.noisy.base import BareRows
from causalrff.common.queries.noisy.scores import NoisyScoreRequest, largest_residual
from causalrff.common.queries.scoring.score import SCORE
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED
from causalrff.server.pipeline.denoise import NoisySession
from causalrff.server.pipeline.noisy.fit import NoisyModels

# How a row's length of 1 is divided between its weight, the arms' mean and their differences. The
# effect depends on the last alone, but for a guess's error times the first. Squares add up to 1.
_WEIGHT, _LEVEL, _EFFECT = 0.2, 0.24, 0.95
_COUNT, _OUTCOME = 0.6, 0.8  # the same for a crude score, where both matter
_UNCAPPED = {True: 0.99, False: 0.8}  # the least share of patients, in a trial or not. Tuned.
_TAIL = 1.25  # a measurement's scores have room for 2.5 SDs where its fit clipped at 2
_NOISE_SHARE, _WIDENING = 0.7, 0.6  # see `request`. Tuned.
_HIDDEN_SHARE = 0.15  # the most of a baseline's variance in unseen bends. Those worlds have 0.1.
_MISFITTED = 0.2  # the most that is left of the confounding by bends that were found. Tuned.


class MadeUpPatients:
    """What a `session`'s `fitted` models say of some `linear` columns of its `basis`."""

    def __init__(
        self, session: NoisySession, basis: Basis, fitted: NoisyModels, linear: Array
    ) -> None:
        self._session, self._layout, self._fitted = session, basis.layout, fitted
        study, roster, random = session.study, basis.layout.roster, session.random("ranges")
        rows, first = roster.rows * roster.has_every_arm, fitted.sites[0]
        sizes = random.multinomial(len(linear), rows / rows.sum())
        features = np.split(first.columns.features(linear), np.cumsum(sizes)[:-1])
        sites = list(zip(fitted.sites, features, strict=True))
        each = [models.means(study, own) for models, own in sites]
        self._means = {name: np.vstack([found[name] for found in each]) for name in each[0]}
        self._predicted = np.concatenate([own @ models.weights[0, 0] for models, own in sites])
        stated = np.repeat([models.stated for models in fitted.sites], sizes, axis=0)
        blank = BareRows(linear, np.zeros(len(linear)), np.zeros(len(linear)), ())
        waves = slice(1 + linear.shape[1], None)
        self._bends = np.hstack([m.weights[:, 0, waves] @ own[:, waves].T for m, own in sites])
        self._patients = replace(first, stated=stated).nuisances(study, self._means, blank)

    def request(self) -> NoisyScoreRequest:
        """The first site's. A wide range costs noise, and a narrow one bias.

        So it widens, by a power, towards where the noise would be some share of sampling's error.
        """
        study, fitted, patients = self._session.study, self._fitted, self._patients
        estimand, first, timed = ESTIMANDS[study.estimand], fitted.sites[0], self._layout.intervals
        expected, tilt, kind = patients.expected, estimand.tilt(patients), study.outcome.kind
        chances, centres = patients.propensity * patients.recorded, tilt @ expected / tilt.sum()
        inverse = estimand.inverse_weights(patients, chances)[0]
        spread, leaving = np.ptp(expected - centres, 1), first.levels[CENSORED] @ widths(first.ends)
        leaving = np.minimum(self._means.get(CENSORING, 0) * leaving, -math.log(CLIP))
        uplift = np.exp(leaving / 2)  # 1/G, halfway to the horizon
        needs = np.max(inverse * uplift * largest_residual(study, patients, fitted.reach), axis=1)
        least = np.quantile(needs + spread, _UNCAPPED[study.treatment.probability is not None])
        least *= 1 if kind.is_risk else _TAIL
        residuals = expected * (1 - expected) * uplift if kind.is_risk else fitted.residual_sd**2
        variance = 2 * np.mean(inverse**2 * chances * residuals) + np.mean((tilt * spread) ** 2)
        hazards = rates(timed.table.exits, timed.exposure) if timed else first.levels
        request = NoisyScoreRequest(
            first, centres, fitted.reach, least, spread.max(), least, hazards
        )
        noise = least * self._session.noise(SCORE, request)["adjusted"] / _EFFECT
        wanted = _NOISE_SHARE * math.sqrt(variance * self._layout.roster.rows.mean())
        bounded = kind.is_risk and len(self._means) == 1  # an event in a trial needs no more
        widening = 1 if bounded else max(wanted / noise, 1) ** _WIDENING

        arms, reach = len(centres), least * widening
        level = reach / arms + np.abs(expected - centres).max()
        effect = _EFFECT / (reach * math.sqrt(1 - 1 / arms)) * (np.eye(arms) - 1 / arms)
        adjusted = _scale(_WEIGHT / math.sqrt(arms), centres, effect + _LEVEL / level / arms**1.5)
        # Room for most patients' 1/G at the horizon, or for a residual and 2 SDs of a measurement.
        outcome = np.quantile(uplift**2, 0.9) if kind.is_risk else widening * (1 + fitted.reach) + 1
        crude = _scale(_COUNT, centres, _OUTCOME / outcome * np.eye(arms))
        return replace(request, reach=np.array(reach), scales=np.array([adjusted, crude]))

    def bias_bounds(self) -> Array:
        """(sites,): the product of two models' errors, in bends seen or unseen, and by chance."""
        fitted, first = self._fitted, self._fitted.sites[0]
        baseline = self._patients.expected @ self._layout.roster.arm_shares
        explained, bounds = float(self._predicted.var()) + 1e-12, np.zeros(len(fitted.sites))
        # An unseen bend is taken to confound as much, for its variance, as what was seen does.
        hidden = 1 / (1 / _HIDDEN_SHARE + explained / (fitted.faintest + 1e-12))
        for at, model in enumerate(first.models(self._session.study)):
            if model.name in PROPENSITY_ARM:
                logits = logit(np.clip(self._means[model.name][:, 0], CLIP, 1 - CLIP))
                unit = baseline.var() / explained / first.links[at, 1] ** 2
                # Three times the variance, since `bias_covariance` takes a third.
                chance = 3 * unit * np.sum(fitted.errors[0] * fitted.errors[at], axis=1)
                unseen = hidden * np.cov(baseline, logits)[0, 1]
                seen = _MISFITTED * np.cov(self._bends[[0, at]])[0, 1]
                bounds = np.maximum(bounds, np.sqrt(unseen**2 + unit * seen**2 + chance))
        return bounds


def _scale(weight: float, centres: Array, values: Array) -> Array:
    """From `RowScores.columns` to `weight` times ψ_a, and `values` times ψ_b less the `centres`."""
    arms = np.eye(len(centres))
    return np.block([[weight * arms, -centres[:, None] * values], [0 * arms, values]])
