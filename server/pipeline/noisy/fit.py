"""Fit every nuisance model by noisy gradients: lines first, and then any bends that stand out.

A *tuned* constant was chosen on `benchmarks.worlds.family_world`, with seeds below 1000.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.design import Design
from causalrff.common.models.fitted import DRAWS, PosteriorModel, SiteWeights
from causalrff.common.models.nuisance import (
    COMPETING_EVENT,
    PROPENSITIES,
    RECORDED,
    nuisance_models,
)
from causalrff.common.queries.catalogue import noisy_query
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.fit import FIT
from causalrff.common.queries.noisy.models import BendRequest, Gradient, GradientRequest, SiteModels
from causalrff.common.queries.pursue import PURSUE, Bends
from causalrff.common.records import Array, Record
from causalrff.common.study.cohort import CAUSES
from causalrff.server.pipeline.denoise import CLEAR, NoisySession
from causalrff.server.pipeline.noisy.descent import Descent
from causalrff.server.pipeline.noisy.features import FeatureSet
from causalrff.server.pipeline.pursue import find_bends

_ROUNDS_OF_LINES = 5  # whose steps leave under a tenth of the start's error
_KEPT = 0.9  # what clipping leaves of a normal row, on average, if a typical one has a length of 1
_EFFECT_GAIN = 0.6  # of the effects' gradient, beside the baseline's. Tuned.
_LOOSENESS = 4.0  # see `Descent`. Tuned: a plain study's 100 would let the noise in.
_RARE = 0.3  # a one-in-ten event's SD. Its prior, over 2 logits, is wide enough for any rarer one.
_HUBER = 2.0  # standard deviations at which a residual is clipped, which loses 1% if it is normal
_NORMAL_EDGE = 4.5  # standard deviations: where the rank scale of a bell curve ends
_TRIALS = 2  # for each part and order. Tuned: more would find more bends, but only stronger ones.
_CLIPPED = 0.8  # times the root of their number: the length of a typical row's polynomials
_STRETCH = 1.3  # on normal inputs, which makes the clipped cubic uncorrelated with a line again
_COMMON = 0.5  # the whitened variance of a level that one patient in ten has
_FAINTEST = 2.0  # a bend's variance that is just found, over (inputs × a pull's error)². Tuned.
_EFFECT_BENDS = 0.025  # the most of the outcome's variance that an effect's unseen bends have


@dataclass(frozen=True, eq=False)
class NoisyModels(Record):
    sites: tuple[SiteModels, ...]
    errors: Array  # (models, sites, features): what each adds to a baseline's posterior variance
    residual_sd: Array  # (): a measurement's, standardised
    reach: Array  # (): how far its residuals are taken to go
    faintest: Array  # (): the variance of a bend in the outcome that the search would just find
    overlap: Array  # (), as in `NoiseFacts`
    correlation: Array  # (): between two sites' weights
    model: PosteriorModel
    competing: PosteriorModel | None = None


def fit_noisily(session: NoisySession, basis: Basis, made_up: Array) -> NoisyModels:
    """The `session`'s models, on this `basis`, whose rows are like some `made_up` ones."""
    fitting = _NoisyFitting(session, basis, made_up)
    for turn in range(noisy_query(FIT).max_rounds):
        if turn == _ROUNDS_OF_LINES and basis.standardiser.inputs:
            fitting.pursue()
        fitting.step(turn)
    return fitting.result()


class _NoisyFitting:
    def __init__(self, session: NoisySession, basis: Basis, made_up: Array) -> None:
        study, roster, arms = session.study, basis.layout.roster, len(session.study.arms)
        self._session, self._basis, self._roster = session, basis, roster
        self._models = nuisance_models(study, roster.outcomes_missing)
        self._links = [basis.likelihood(model) for model in self._models]
        # Uncorrelated contrasts of variance 1 take the place of a `Design`'s.
        plain = np.column_stack([np.ones(arms), (np.eye(arms) - roster.arm_shares)[:, 1:]])
        self._to_design = np.linalg.inv(np.linalg.cholesky(plain.T * roster.arm_shares @ plain)).T
        self._contrasts = plain @ self._to_design
        self._gains = np.append(1, np.full(arms - 1, _EFFECT_GAIN / math.sqrt(arms - 1)))
        self._gains /= np.linalg.norm(self._contrasts * self._gains, axis=1).max()
        self._made_up, self._features = made_up, FeatureSet(basis, made_up)
        loose = _LOOSENESS if study.treatment.probability is None else 1
        shapes = ((len(study.sites), m.parts, len(self._features.scales)) for m in self._models)
        self._descents = [Descent(shape, study.transfer, loose) for shape in shapes]
        self._starts = [1.0 if k.is_quadratic else min(k.centre, 1 - k.centre) for k in self._links]
        self._misfits = np.array(self._starts)
        self._faintest = 0.0

    def step(self, turn: int) -> None:
        requests, reach = self._requests(turn), self._reach
        found, noise = self._session.noisy(FIT, requests), self._session.noise(FIT, requests[0])
        for at, seen in enumerate(found.models):
            noises = noise[f"models#{at}.pull"], noise[f"models#{at}.misfit"]
            self._step(at, turn, seen, reach, *noises)

    def pursue(self) -> None:
        """Sites that are too unlike to add up their pulls each follow trials of their own."""
        session, link, sd = self._session, self._links[0], np.sqrt(self._features.variances)
        requests = [replace(each, scales=_STRETCH / sd) for each in self._requests(0)]
        sites, inputs, misfit = len(requests), self._basis.standardiser.inputs, self._misfits[0]
        apart = self._descents[0].correlation ** 2 * sites < 1 < sites
        sets = np.eye(sites) if apart else np.ones((1, sites))
        shape, rows = (2, min(_TRIALS, inputs), inputs), sets @ self._roster.recorded.sum(axis=1)
        # A residual's slope in a standardised prediction, and the median length of a row's pulls.
        slope = 1 / self._reach if link.is_quadratic else misfit / link.sd
        rms = math.sqrt(misfit) / (self._reach if link.is_quadratic else 1)
        length = np.array(_CLIPPED * rms * math.sqrt(math.prod(shape)))
        blank = BendRequest(requests[0], np.zeros((len(self._gains), *shape)), length)
        noise = session.noise(PURSUE, blank)["pulls"] * math.sqrt(sites / len(sets))
        # Clipping leaves about half of each pull's spread.
        squares = np.outer(rows + 1, (rms * self._gains / length) ** 2 / 4).ravel()

        def ask(trials: Array) -> Bends:
            own = np.tensordot(sets.T, trials.reshape(len(sets), -1, *shape), 1)
            seen = session.noisy(PURSUE, list(map(BendRequest, requests, own, [length] * sites)))
            pulls = np.tensordot(sets, seen.pulls, 1).reshape(trials.shape)
            return Bends(pulls, np.zeros(0), np.column_stack([squares, squares]))

        bends = find_bends(ask, (len(squares), *shape), CLEAR * noise)[0]
        # A rare input may be noise alone, and a wave along it would then mimic the level.
        lines = self._features.columns.features.rotation[:inputs] / sd * (sd**2 > _COMMON)
        self._features = FeatureSet(self._basis, self._made_up, lines[:, 1 : 1 + inputs] @ bends)
        error = noise * length / (rows.mean() * slope * self._gains[0])
        self._faintest = _FAINTEST * (inputs * error) ** 2
        for each in self._descents:
            each.widen(len(self._features.scales))

    def result(self) -> NoisyModels:
        names = [each.name for each in self._models]
        overlaps = (self._misfits / self._starts)[np.isin(names, PROPENSITIES)]
        return NoisyModels(
            sites=tuple(each.models for each in self._requests(0)),
            errors=np.array([d.variance[:, 0] * self._features.variances for d in self._descents]),
            residual_sd=np.sqrt(self._misfits[0]),
            reach=np.array(self._reach),
            faintest=np.array(self._faintest),
            overlap=overlaps.min(initial=1),
            correlation=np.array(self._descents[0].correlation),
            model=self._stored(0),
            competing=self._stored(1) if COMPETING_EVENT in names else None,
        )

    @property
    def _reach(self) -> float:
        """A measurement keeps as much of its tail beyond a bell curve's as is unexplained."""
        scale, misfit = self._basis.layout.outcome_scale, self._misfits[0]
        edge = np.abs(scale.values[[0, -1]] - scale.mean).max() / scale.sd if scale else 0
        return float(_HUBER * math.sqrt(misfit) + max(edge - _NORMAL_EDGE, 0) * min(misfit, 1))

    def _requests(self, turn: int) -> list[GradientRequest]:
        study, timed, arms = self._session.study, self._basis.layout.intervals, len(self._gains)
        weights = np.zeros((len(study.sites), len(self._models), arms, len(self._features.scales)))
        for at, each in enumerate(self._descents):
            weights[:, at, : each.weights.shape[1]] = each.weights
        links = np.array([(link.centre, link.sd) for link in self._links])
        ends = timed.cuts.ends if timed else np.ones(1)
        levels = timed.shapes if timed else np.ones((len(CAUSES), arms, 1))
        stated = (np.array(study.treatment.shares_at(s) or np.zeros(arms)) for s in study.sites)
        same = self._features.scales, self._gains, self._reach * links[0, 1], np.array(turn)
        columns = self._features.columns
        return [
            GradientRequest(SiteModels(columns, links, self._contrasts, *own, ends, levels), *same)
            for own in zip(weights, stated, strict=True)
        ]

    def _step(
        self, at: int, turn: int, seen: Gradient, reach: float, noise: float, doubt: float
    ) -> None:
        """For the model `at` a place, whose pull has this `noise`, and its misfit this `doubt`."""
        model, link, roster = self._models[at], self._links[at], self._roster
        counts = roster.recorded if link.is_quadratic else roster.arms
        counts = counts * (roster.has_every_arm[:, None] | (model.name not in PROPENSITIES))
        counts = counts * ~(roster.lacks_outcomes[:, None] & (model.name == RECORDED))
        rows, unit = counts.sum(axis=1), reach**2 if link.is_quadratic else 1
        # A running mean of the misfit, which may change by half at first, and by less later.
        expected = rows * self._misfits[at] / unit
        size = expected @ expected
        gain = size / (size + (1 + turn) * (2 * doubt) ** 2)
        # It falls by at most three quarters in a round, and at most doubles.
        self._misfits[at] *= np.clip(1 + gain * (seen.misfit @ expected / size - 1), 1 / 4, 2)
        # A site may curve more than the rest, and one that the noise hides may be larger.
        sizes = np.hypot(rows, noise)
        misfit = np.maximum(sizes * self._misfits[at] / unit, seen.misfit - 2 * doubt)[
            :, None, None
        ]
        slope = sizes[:, None, None] / reach if link.is_quadratic else misfit / link.sd
        spread = (counts + 1) @ self._contrasts**2 / np.sum(counts + 1, axis=1, keepdims=True)
        moments = _KEPT * np.maximum(spread, 1)[:, : model.parts, None] * self._features.variances
        factor = (self._gains[:, None] if model.parts > 1 else 1) * self._features.scales
        pull, descent = seen.pull * (rows > 0)[:, None, None], self._descents[at]
        descent.step(pull, noise, slope * factor * moments, misfit * factor**2 * moments)
        narrow = 1 if link.is_quadratic else min(link.sd / _RARE, 1)
        descent.shrink([(span, narrow * size) for span, size in self._features.blocks])

    def _stored(self, index: int) -> PosteriorModel:
        columns, descent, link = self._features.columns, self._descents[index], self._links[index]
        (sites, parts, size), own = descent.weights.shape, columns.features
        tiled = {key: np.tile(vars(own)[key], parts) for key in ("rotation", "offset", "block")}
        tiled |= dict.fromkeys(("slope_variance", "left_out"), np.ones(parts))
        features = replace(own, **tiled, part=np.arange(parts).repeat(size))
        terms, none, shares = Terms.of([]), np.zeros(0, np.int64), self._roster.arm_shares
        design = Design(
            columns.inputs, columns.standardiser, features, terms, none, shares, np.array(0.0)
        )
        normals = self._session.random("draws").standard_normal((1 + DRAWS, 1, parts, size))
        normals[0] = 0
        draws = self._to_design @ (descent.weights + normals * np.sqrt(descent.variance))
        draws = draws.swapaxes(0, 1).reshape(sites, 1 + DRAWS, -1).astype("f4")
        left_out = np.minimum(self._faintest * np.sum(self._to_design**2, axis=1), _EFFECT_BENDS)
        weights = tuple(SiteWeights(terms, np.zeros((0, 3)), each, left_out) for each in draws)
        flags = np.zeros(len(self._session.study.covariates), int)
        centre, sd, one = map(np.array, (link.centre, link.sd, 1.0))
        return PosteriorModel(design, centre, sd, one, flags, np.arange(sites), weights)
