"""Fit the latent-confounder model by Adam, and refit it on resampled rows for intervals."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.models.latent.network import EFFECT, FREQUENCIES, REFITS, Network, proxy_mask
from causalrff.common.models.transfer import mixing_matrix
from causalrff.common.queries.latent import (
    LATENT_AVERAGE,
    LATENT_GRADIENT,
    LatentAverageRequest,
    LatentRequest,
)
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.session import Session

FIT_ROUNDS, FIT_STEP = 260, 0.1
REFIT_ROUNDS, REFIT_STEP = 50, 0.05
MOST_DIMENSIONS = 8


@dataclass(frozen=True, eq=False)
class LatentFit(Record):
    network: Network
    levels: Array  # (sites,)
    weights: Array  # (sites, 1 + REFITS, size)
    trace: Array  # (rounds,): minus the evidence lower bound, for each row

    @property
    def converged(self) -> bool:
        """Whether the bound had stopped rising while the steps were large enough to show it."""
        tenths = np.array_split(self.trace, 10)
        earlier, last = np.concatenate(tenths[5:7]), np.concatenate(tenths[8:])
        noise = np.std(last) * np.sqrt(1 / len(earlier) + 1 / len(last))
        return bool(earlier.mean() - last.mean() <= 0.05 + 3 * noise)


@dataclass(frozen=True, eq=False)
class LatentEffects(Record):
    effects: Array  # (sites, 1 + REFITS): the average effect under the fit and each refit
    acceptance: Array  # (sites,)


def has_proxies(session: Session, description: Description) -> bool:
    return bool(proxy_mask(session.study, description.scaling.columns(session.study)).any())


def site_levels(session: Session, description: Description) -> Array:
    """How far each site's mean outcome is from the pooled one, where sites keep their levels.

    Left in, a gap between sites would drown what an outcome tells the encoder about z.
    """
    study = session.study
    if study.outcome.type == "binary" or study.model.transfer == "pooled":
        return np.zeros(len(session.sites))
    offsets = description.means[:, :, -1] - description.scaling.outcome_mean
    return np.asarray(np.sum(description.counts * offsets, axis=1) / description.rows)


def build_network(session: Session, description: Description) -> tuple[Network, Array]:
    """The network, and β⁰: an encoder that starts at the proxies' leading principal components."""
    study, covariance = session.study, description.input_covariance
    is_proxy = proxy_mask(study, description.scaling.columns(study))
    sd = np.sqrt(np.diag(covariance))
    values, components = _residual_components(covariance / np.outer(sd, sd), is_proxy)
    k = study.model.latent_dim or int(np.clip(np.sum(values > 0.9), 1, MOST_DIMENSIONS))
    kernel, random = KERNELS[study.model.kernel], session.random("latent features")
    frequencies = [
        (kernel.frequencies(random, size, FREQUENCIES) / np.sqrt(size))
        if size
        else np.zeros((0, 0))
        for size in (len(sd) + 2, k, int(np.sum(~is_proxy)))
    ]
    tables = [table.astype(np.float32) for table in frequencies]
    total = description.scaling.outcome_sd**2
    between = np.average(site_levels(session, description) ** 2, weights=description.rows)
    within = np.sqrt(np.maximum(total - between, 1e-8 * total))
    scaling = replace(description.scaling, outcome_sd=within)
    network = Network(scaling, sd, np.flatnonzero(is_proxy), *tables)
    centre = np.zeros(network.size)
    unit = (components / np.sqrt(np.maximum(values, 0.1)))[:, :k]
    network.unpack(centre).encoder[1 : 1 + len(sd), : unit.shape[1]] = unit * np.sqrt(len(sd) + 2)
    return network, centre


def _residual_components(correlation: Array, is_proxy: Array) -> tuple[Array, Array]:
    """Eigenvalues and (inputs, proxies) weights of what the confounders leave of the proxies."""
    residuals = np.eye(len(is_proxy))[:, is_proxy]
    confounders = correlation[~is_proxy]
    ridge = 1e-3 * np.eye(len(confounders))
    fitted = np.linalg.solve(confounders[:, ~is_proxy] + ridge, confounders[:, is_proxy])
    residuals[~is_proxy] = -fitted
    residuals /= np.sqrt(np.maximum(np.diag(residuals.T @ correlation @ residuals), 0.01))
    values, axes = np.linalg.eigh(residuals.T @ correlation @ residuals)
    return values[::-1], residuals @ axes[:, ::-1]


class LatentObjective:
    """β_s = β⁰ + Σ_v Λ_sv θ_v, but each site keeps its levels. θ is (columns, sites, size)."""

    def __init__(
        self, session: Session, network: Network, levels: Array, centre: Array, factors: Array
    ) -> None:
        self._levels = levels
        self._session = session
        self._network = network
        self._centre = centre.astype(np.float32)
        self._mixing = mixing_matrix(factors).astype(np.float32)
        self.local = np.zeros(network.size, bool)
        if session.study.model.transfer != "pooled":
            own = network.unpack(self.local)
            own.encoder[0] = own.decoder[0, :EFFECT] = True
        # Adam moves every θ_v alike, so β would move further the more sites there are.
        self.reach = np.where(self.local, 1, self._mixing.sum(axis=1, keepdims=True))

    def weights(self, theta: Array) -> Array:
        """(sites, columns, size)"""
        return (self._centre + np.where(self.local, theta, self._mixing @ theta)).swapaxes(0, 1)

    def __call__(self, theta: Array, number: int) -> tuple[Array, Array]:
        """Each column's loss, without the prior, and its gradient in θ, without the prior's."""
        requests = {
            site: LatentRequest(self._network, level, weights, np.array(number))
            for site, level, weights in zip(
                self._session.sites, self._levels, self.weights(theta), strict=True
            )
        }
        replies = self._session.ask(LATENT_GRADIENT, requests)
        slopes = np.stack([reply.gradient for reply in replies], axis=1, dtype=np.float32)
        loss = np.sum([reply.loss for reply in replies], axis=0)
        return loss, np.where(self.local, slopes, self._mixing.T @ slopes)


def adam(
    objective: LatentObjective, theta: Array, centre: Array, rounds: range, step: float
) -> tuple[Array, Array]:
    """θ after cosine-decayed steps, under the prior N(centre, I), and the first column's losses."""
    theta, momentum, power, trace = theta.copy(), np.zeros_like(theta), np.zeros_like(theta), []
    for done, number in enumerate(rounds):
        loss, gradient = objective(theta, number)
        gradient += theta - centre
        momentum += 0.1 * (gradient - momentum)
        power += 0.02 * (gradient**2 - power)
        rate = step * 0.5 * (1 + np.cos(np.pi * done / len(rounds)))
        rate *= np.sqrt(1 - 0.98 ** (done + 1)) / (1 - 0.9 ** (done + 1))
        theta -= float(rate) * momentum / ((np.sqrt(power) + 1e-8) * objective.reach)
        trace.append(loss[0])
    return theta, np.array(trace)


def fit_latent(session: Session, description: Description, factors: Array) -> LatentFit:
    network, centre = build_network(session, description)
    levels = site_levels(session, description)
    objective = LatentObjective(session, network, levels, centre, factors)
    zero = np.zeros((1, len(session.sites), network.size), np.float32)
    theta, trace = adam(objective, zero, zero, range(FIT_ROUNDS), FIT_STEP)
    centres = session.random("refits").standard_normal((REFITS, *zero.shape[1:]), np.float32)
    rounds = range(FIT_ROUNDS, FIT_ROUNDS + REFIT_ROUNDS)
    refits, _ = adam(objective, np.repeat(theta, REFITS, axis=0), centres, rounds, REFIT_STEP)
    weights = objective.weights(np.concatenate([theta, refits]))
    return LatentFit(network, levels, weights, trace / description.rows.sum())


def average_latent(session: Session, fit: LatentFit) -> LatentEffects:
    requests = {
        site: LatentAverageRequest(fit.network, level, weights)
        for site, level, weights in zip(session.sites, fit.levels, fit.weights, strict=True)
    }
    replies = session.ask(LATENT_AVERAGE, requests)
    return LatentEffects(
        np.array([reply.effect for reply in replies]),
        np.array([reply.acceptance for reply in replies]),
    )
