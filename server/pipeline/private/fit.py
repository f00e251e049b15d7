"""The stage that fits both heads: a line, then its bends, and then any other waves."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.private.features import EFFECT_GAIN, PrivateBasis, PrivateModel
from causalrff.common.queries.private.gradients import DESCEND, DESCENT_ROUNDS, DescendRequest
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.private.basis import (
    KEPT_WEIGHT,
    RADIUS,
    build_basis,
    straighten,
)
from causalrff.server.pipeline.private.census import NoisyCensus
from causalrff.server.pipeline.private.descent import Descent
from causalrff.server.pipeline.private.replies import ask_each
from causalrff.server.pipeline.private.scan import Scanner, Search
from causalrff.server.pipeline.session import Session

BEND_ROUND, SCAN_ROUND = 6, 12
DRAWS = 32  # of the fit's errors, which give a patient's interval to about an eighth

# Shrinking both heads leaves confounding in, and noise in one of them does not.
LOOSENESS = 8.0

# Bias needs both heads to err the same way. These say how far that is allowed for.
SHARED_SHRINKAGE = 0.5  # the correlation of their true weights
UNSEEN_CONFOUNDING = 0.07  # in curvature that cannot be seen, for each unit that a line removed

# The variance of such curvature in the baseline and in the effect, as shares of the residuals'.
UNSEEN_VARIANCE = np.array([[0.1], [0.05]])


@dataclass(frozen=True, eq=False)
class PrivateFit(Record):
    basis: PrivateBasis
    squares: Array  # (features,): each one's mean square
    treated_shares: Array  # (sites,)
    outcome: Array  # (sites, 2, features)
    errors: Array  # (DRAWS, sites, 2, features), of those weights
    propensity: Array  # (sites, features), or (sites, 0) in a trial
    misfit: Array  # (): the residuals' standard deviation, in the outcome's units
    slope: Array  # (): the outcome's change for a unit of score
    unseen: Array  # (2, sites): the sd, in the outcome's units, of curvature too faint to find
    confounding: Array  # (sites,): the bias that shrinkage and such curvature could leave
    chance_bias: Array  # (DRAWS, sites): what comes of both heads' errors agreeing by chance
    factor: Array  # (): the transfer factor

    def models(self) -> list[PrivateModel]:
        return _models(self.basis, self.outcome, self.propensity, self.treated_shares)


def _models(
    basis: PrivateBasis, outcome: Array, propensity: Array, shares: Array
) -> list[PrivateModel]:
    sites = zip(outcome, propensity, shares, strict=True)
    return [
        PrivateModel(basis, own.copy(), chances.copy(), np.array(p)) for own, chances, p in sites
    ]


class _Misfit:
    """A running estimate of the residuals' variance, which starts from the target's."""

    def __init__(self, variance: float) -> None:
        self.variance, self._most, self._rounds = variance, 1.5 * variance, 0

    def update(self, seen: float, noise: float, reach: float) -> None:
        """From the mean square of residuals over their reach, and its noise."""
        self._rounds += 1
        relative = noise * reach**2 / self.variance
        step = 1 / (1.3 + min(8 * relative, 1) * self._rounds + 10 * relative**2)
        self.variance *= float(np.clip(1 + step * (seen * reach**2 / self.variance - 1), 0.2, 3))
        self.variance = float(np.clip(self.variance, 1e-4 * self._most, self._most))


class _Fitter:
    def __init__(self, session: Session, census: NoisyCensus) -> None:
        self._session, self._census = session, census
        study, scaling = session.study, census.scaling
        self._binary = study.outcome.type == "binary"
        self._observed = study.treatment.probability is None
        self._share, self._sd = float(scaling.treated_share), float(scaling.outcome_sd)
        self._shares = census.treated_shares
        if not self._observed:
            self._shares = np.full_like(self._shares, self._share)
        sites, transfer = len(session.sites), study.model.transfer
        self._outcome = Descent(sites, 2, transfer, LOOSENESS if self._observed else 1.0)
        self._propensity = Descent(sites, 1, transfer)
        self._rounds = 0
        self._outcome_misfit = _Misfit(self._sd**2)
        self._propensity_misfit = _Misfit(self._share * (1 - self._share))

    def use(self, frequencies: Array) -> None:
        self._basis, self._squares = build_basis(self._census, frequencies)
        if self._rounds:
            self._basis, self._squares = straighten(
                self._session, self._census, self._basis, self._squares
            )
        for head in (self._outcome, self._propensity):
            head.use(len(frequencies), self._basis.size, float(self._basis.offset[0]))

    @property
    def misfit(self) -> float:
        return math.sqrt(self._outcome_misfit.variance)

    @property
    def _slope(self) -> float:
        """A logistic curve's mean slope is its residuals' variance."""
        return self.misfit**2 / self._sd if self._binary else self._sd

    def _chances(self) -> Array:
        return self._propensity.weights[:, 0, : None if self._observed else 0]

    def models(self) -> list[PrivateModel]:
        return _models(self._basis, self._outcome.weights, self._chances(), self._shares)

    def descend(self, until: int) -> None:
        while self._rounds < until:
            self._round(self._rounds)
            self._rounds += 1

    def _round(self, number: int) -> None:
        study, rows, share = self._session.study, self._census.rows, self._share
        reach = 1.0 if self._binary else self._census.residual_reach(self.misfit)
        lengths = [1 + (EFFECT_GAIN * max(share, 1 - share)) ** 2, 1]
        radii = RADIUS * np.sqrt(self._squares.sum() * np.array(lengths))
        asked = np.array(reach), radii, np.array(number)
        requests = [
            DescendRequest(m.basis, m.outcome, m.propensity, m.share, *asked) for m in self.models()
        ]
        found, noise = ask_each(self._session, DESCEND, requests), DESCEND.noise(study)

        def step(name: str, head: Descent, misfit: _Misfit, sizes: tuple[float, ...]) -> None:
            reach, radius, slope = sizes
            contrast = EFFECT_GAIN**2 * self._propensity_misfit.variance
            parts = np.array([[1], [contrast]])[: head.weights.shape[1]]
            weight = 1 / (reach * radius)
            moments = KEPT_WEIGHT * rows[:, None, None] * parts * self._squares
            gradient = getattr(found, name).reshape(head.weights.shape)
            scatter = moments * weight**2 * misfit.variance
            head.step(gradient, noise[name], moments * weight * slope, scatter)
            summed = getattr(found, f"{name}_misfit") @ rows
            misfit.update(
                summed / (rows @ rows), noise[f"{name}_misfit"] / math.hypot(*rows), reach
            )

        step("outcome", self._outcome, self._outcome_misfit, (reach, radii[0], self._slope))
        if self._observed:
            slope = self._propensity_misfit.variance / math.sqrt(share * (1 - share))
            step("propensity", self._propensity, self._propensity_misfit, (1.0, radii[1], slope))

    def finish(self, search: Search) -> PrivateFit:
        sites, random = len(self._shares), self._session.random("errors")
        poolings = self._outcome.poolings
        # Sites are taken to differ in what is unseen as they do in their baselines' slopes.
        own = poolings[1].own_share
        blindness = (1 - own) * search.blindness[:, :1] + own * search.blindness[:, 1:]
        unseen = self.misfit * np.sqrt(UNSEEN_VARIANCE * blindness)
        errors = self._outcome.errors(random, DRAWS)
        confounding, chance_bias = np.zeros(sites), np.zeros((DRAWS, sites))
        if self._observed:
            normals = random.standard_normal((DRAWS, 1 + sites, 2, self._basis.size))
            outcome = self._outcome.shrinkage(normals)[:, :, 0]
            together = np.mean(outcome * self._propensity.shrinkage(normals)[:, :, 0], axis=0)
            units = self._slope / math.sqrt(self._share * (1 - self._share))
            shrunk = SHARED_SHRINKAGE * units * together @ self._squares
            removed = units * self._outcome.weights[:, 0] * self._chances() * self._squares
            linear, curved = np.split(removed[:, 1:], [self._basis.scaling.size], axis=1)
            missed = UNSEEN_CONFOUNDING * np.abs(linear.sum(axis=1)) + np.abs(curved.sum(axis=1))
            confounding = np.hypot(shrunk, blindness[0] * missed)
            both = errors[:, :, 0] * self._propensity.errors(random, DRAWS)[:, :, 0]
            chance_bias = units * both @ self._squares
        return PrivateFit(
            basis=self._basis,
            squares=self._squares,
            treated_shares=self._shares,
            outcome=self._outcome.weights,
            errors=errors,
            propensity=self._chances(),
            misfit=np.array(self.misfit),
            slope=np.array(self._slope),
            unseen=unseen,
            confounding=confounding,
            chance_bias=chance_bias,
            factor=np.array(poolings[1].factor(sites)),
        )


def fit_heads(session: Session, census: NoisyCensus) -> PrivateFit:
    fitter = _Fitter(session, census)
    fitter.use(np.zeros((census.scaling.size, 0)))
    fitter.descend(until=BEND_ROUND)
    bends = Scanner(session, census, fitter.models(), fitter.misfit).bends()
    fitter.use(bends)
    fitter.descend(until=SCAN_ROUND)
    search = Scanner(session, census, fitter.models(), fitter.misfit).search(bends)
    fitter.use(search.frequencies)
    fitter.descend(until=DESCENT_ROUNDS)
    return fitter.finish(search)
