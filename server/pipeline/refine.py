"""Learn a few frequencies by gradient rounds.

Random frequencies spread their effort over every direction, so with many covariates their error
stalls however many rows there are. Learned ones turn to the directions in which the outcome bends.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from causalrff.common.kernels.evidence import VARIANCES
from causalrff.common.models.heads import FOLDS, LEARNED_FREQUENCIES
from causalrff.common.queries.refine import REFINE, REFINING_ROWS, RefineRequest
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.session import Session

# With fewer rows than these, a wave's direction is lost in the noise.
ROWS_PER_INPUT = 250
LEAST_ROWS = 4000
# (rounds, the weight of the waves' prior). The full prior would silence a wave before it had found
# its direction, so the search runs under a weak one, and the full one then prunes.
PHASES = ((30, 0.1), (30, 1.0))
SITE_SD = 0.3  # how far a site's linear part may stray from the shared one
TYPICAL_AMPLITUDE = 0.1
LEAST_GAIN = 2.0  # in held-out log likelihood, for a part's waves to be kept


@dataclass(frozen=True, eq=False)
class LearnedWaves(Record):
    frequencies: Array  # (inputs, waves)
    amplitudes: Array  # (2, waves): each one's prior sd in the baseline, and in the effect
    effect_sd: Array  # (): the error in the effect's score that uncertain frequencies leave

    @classmethod
    def none(cls, inputs: int) -> Self:
        return cls(np.zeros((inputs, 0)), np.zeros((2, 0)), np.array(0.0))


class WaveObjective:
    """Minus the log posterior of a small head: shared waves, and a linear part for each site.

    The variables are the shared linear part, each site's departure from it, the waves' directions
    and their amplitudes, all on whitened inputs and in units of their rough posterior sds. The
    first axis of each, after any for the sites, is (baseline, effect).
    """

    def __init__(self, session: Session, description: Description, noise: float) -> None:
        self._session = session
        self._description = description
        self._noise = noise
        self._inputs = inputs = description.scaling.size
        variances, axes = np.linalg.eigh(description.input_covariance)
        self._whiten = (axes / np.sqrt(variances + 0.1 * variances.mean())) @ axes.T
        rows = np.minimum(description.rows, REFINING_ROWS) * (1 - 1 / FOLDS)
        share = description.counts[:, 1] / description.rows
        by_site = np.column_stack([rows, rows * share * (1 - share)])[:, :, None] / noise
        self._information = by_site.sum(axis=0)
        self._site_precision = np.append(1, np.full(inputs, inputs)) / SITE_SD**2
        by_wave = np.tile(0.5 * self._information[:, None], LEARNED_FREQUENCIES)
        curvatures = [
            np.tile(self._information, 1 + inputs),
            by_site + self._site_precision,
            np.repeat(by_wave * TYPICAL_AMPLITUDE**2, inputs, axis=1),
            np.repeat(by_wave, 2, axis=1),
        ]
        self._steps = [curvature**-0.5 for curvature in curvatures]
        self._gain = np.zeros(2)

    def start(self, random: np.random.Generator) -> Array:
        """The pooled linear regression, and silent waves that point anywhere."""
        description, scaling = self._description, self._description.scaling
        values = [np.zeros(step.shape) for step in self._steps]
        with_outcome = description.covariance[scaling.kept, -2] / scaling.scale
        values[0][0, 1:] = self._whiten @ with_outcome / scaling.outcome_sd
        values[2] = random.standard_normal(values[2].shape) / np.sqrt(self._inputs)
        return np.concatenate([(v / s).ravel() for v, s in zip(values, self._steps, strict=True)])

    def __call__(self, point: Array, prior_weight: float) -> tuple[float, Array]:
        shared, own, directions, amplitudes = self._unpack(point)
        loss, by_linear, by_direction, by_amplitude = self._ask(
            shared + own, directions, amplitudes
        )
        # A direction's prior is N(0, I/inputs). Integrating it out costs a wave half the log of
        # its `sharpness` for each input, which is what silences the waves that only fit noise.
        slope = 0.5 * self._information[:, None] / self._inputs
        sharpness = 1 + slope * np.sum(amplitudes**2, axis=1, keepdims=True)
        weight = prior_weight * self._inputs
        loss += 0.5 * weight * (np.sum(directions**2) + np.log(sharpness).sum())
        loss += 0.5 * np.sum(self._site_precision * own**2)
        slopes = [
            by_linear.sum(axis=0),
            by_linear + self._site_precision * own,
            by_direction + weight * directions,
            by_amplitude + weight * slope / sharpness * amplitudes,
        ]
        scaled = [(each * step).ravel() for each, step in zip(slopes, self._steps, strict=True)]
        return float(loss), np.concatenate(scaled)

    def waves(self, point: Array) -> LearnedWaves:
        """Those that stand out from the noise, in a part whose waves help on held-out rows."""
        shared, own, directions, amplitudes = self._unpack(point)
        self._ask(shared + own, directions, amplitudes)
        sizes = np.linalg.norm(amplitudes, axis=1)
        kept = 0.5 * self._information * sizes**2 > self._inputs
        kept &= self._gain[:, None] > LEAST_GAIN
        return LearnedWaves(
            frequencies=(self._whiten @ directions).swapaxes(0, 1)[:, kept],
            amplitudes=(np.eye(2)[:, :, None] * sizes)[:, kept],
            effect_sd=np.sqrt(kept[1].sum() * self._inputs / self._information[1, 0]),
        )

    def _unpack(self, point: Array) -> list[Array]:
        pieces = np.split(point, np.cumsum([step.size for step in self._steps])[:-1])
        return [p.reshape(step.shape) * step for p, step in zip(pieces, self._steps, strict=True)]

    def _ask(self, linear: Array, directions: Array, amplitudes: Array) -> list[Array]:
        """The sites' loss, and its gradient in each argument."""
        linear[..., 1:] = linear[..., 1:] @ self._whiten
        scaling, frequencies = self._description.scaling, self._whiten @ directions
        requests = {
            site: RefineRequest(scaling, each, frequencies, amplitudes.reshape(2, -1))
            for site, each in zip(self._session.sites, linear, strict=True)
        }
        replies = self._session.ask(REFINE, requests)
        self._gain = np.sum([reply.gain for reply in replies], axis=0) / self._noise
        by_linear = np.array([reply.linear for reply in replies])
        by_linear[..., 1:] = by_linear[..., 1:] @ self._whiten
        found = [
            np.sum([reply.loss for reply in replies]),
            by_linear,
            self._whiten @ np.sum([reply.frequencies for reply in replies], axis=0),
            np.sum([reply.amplitudes for reply in replies], axis=0).reshape(amplitudes.shape),
        ]
        return [each / self._noise for each in found]


def refine(session: Session, description: Description, parameters: Array) -> LearnedWaves:
    inputs = description.scaling.size
    if description.rows.sum() < max(LEAST_ROWS, ROWS_PER_INPUT * inputs):
        return LearnedWaves.none(inputs)
    continuous = session.study.outcome.type == "continuous"
    noise = float(np.exp(parameters[0, VARIANCES - 1])) if continuous else 1.0
    objective = WaveObjective(session, description, noise)
    point = objective.start(session.random("waves"))
    for rounds, prior_weight in PHASES:
        point = minimize(
            objective,
            point,
            args=(prior_weight,),
            jac=True,
            method="L-BFGS-B",
            options={"maxfun": rounds, "maxcor": 20, "maxls": 5, "ftol": 0},
        ).x
    return objective.waves(point)
