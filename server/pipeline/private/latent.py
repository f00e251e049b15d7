"""The latent-confounder estimate of a private run, and redraws of its moments for intervals."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, ndtr

from causalrff.common.models.format1.heads import Head
from causalrff.common.models.format1.scaling import proxy_mask
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.private.census import NoisyCensus
from causalrff.server.pipeline.private.factor_model import ArmMoments, Solution, solve
from causalrff.server.pipeline.private.fit import DRAWS
from causalrff.server.pipeline.private.pooling import Pooling
from causalrff.server.pipeline.session import Session

MOST_DIMENSIONS = 8
REDRAWS = 3 * DRAWS
LEAST_RELIABILITY = 0.3
SITE_VARIANCE = 0.03  # a site's means count as its own once their noise is below this


@dataclass(frozen=True, eq=False)
class LatentFit(Record):
    """Of each table's columns, the first is the fit and the rest redraw it."""

    dimension: Array  # ()
    reliability: Array  # (): the share of z's variance that the proxies show
    average: Array  # (1 + REDRAWS,): the effect over all sites with both arms
    sampling_error: Array  # (): its standard error, were there no noise
    effects: Array  # (sites, 1 + REDRAWS)
    weights: Array  # (sites, 1 + DRAWS, 2 + 2·inputs), for `head`

    @property
    def is_supported(self) -> bool:
        """Without proxies that agree, the correction divides noise by noise."""
        return bool(self.reliability > LEAST_RELIABILITY)

    def head(self) -> Head:
        size = self.weights.shape[2] // 2
        rotation, offset = np.eye(size)[1:], np.eye(size)[0]
        parts = np.tile(rotation, 2), np.tile(offset, 2)
        return Head(np.zeros((size - 1, 0)), *parts, np.array(size), np.array(1.0))


class _Sums:
    """The noisy products of some sites, which share their loadings and slopes."""

    def __init__(self, census: NoisyCensus, sites: Array) -> None:
        self._noise = float(census.product_noise)
        self._firsts = census.products[sites, :, 0]
        self._seconds = census.products[sites, :, 1:, 1:].sum(axis=0)
        self._sizes = np.maximum(census.counts[sites], census.count_noise + 0.1)
        self._blur = (self._noise / self._sizes) ** 2
        # A site's arms are trusted alike, or a mere shift of the site would look like an effect.
        self._trust = 1 / (1 + self._blur.max(axis=1) / SITE_VARIANCE)

    def moments(self, random: np.random.Generator | None = None, noisy: bool = True) -> ArmMoments:
        """As they were seen, or with sampling error and any noise drawn once more."""
        firsts, seconds, sizes = self._firsts[:, :, 1:], self._seconds, self._sizes
        if random and noisy:
            firsts = firsts + self._noise * random.standard_normal(firsts.shape)
            seconds = seconds + self._noise * len(sizes) ** 0.5 * _symmetric(random, seconds.shape)
        totals = sizes.sum(axis=0)[:, None]
        pooled = firsts.sum(axis=0) / totals
        offsets = firsts / sizes[..., None] - pooled
        weights = sizes * self._trust[:, None]
        between = np.einsum("sa,sai,saj->aij", weights, offsets, offsets, optimize=True)
        blur = np.sum(weights * self._blur, axis=0) * (1 - 1 / len(sizes))
        between -= blur[:, None, None] * np.eye(firsts.shape[2])
        covariances = (seconds - between) / totals[..., None] - pooled[:, None] * pooled[..., None]
        if random:
            values, axes = np.linalg.eigh(covariances)
            roots = axes * np.sqrt(np.maximum(values, 0))[:, None]
            wobble = roots @ _symmetric(random, seconds.shape) @ roots.swapaxes(1, 2)
            covariances = covariances + wobble / np.sqrt(totals[..., None])
            normals = random.standard_normal(offsets.shape) / np.sqrt(sizes[..., None])
            offsets = offsets + np.einsum("aij,saj->sai", roots, normals)
        means = self._trust[:, None, None] * offsets
        # What is not trusted to a site stays with its arm, so the arms' overall means are kept.
        means += pooled + np.einsum("sa,sai->ai", sizes, offsets - means) / totals
        return ArmMoments(sizes / sizes.sum(), means, covariances)


def _symmetric(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    normals = random.standard_normal(shape)
    return np.asarray((normals + normals.swapaxes(-1, -2)) / math.sqrt(2))


def _agreements(moments: ArmMoments, is_proxy: Array, owners: Array, noise: float) -> int:
    """The directions in which the proxies agree more than noise would make them."""
    covariance = moments.proxy_covariance(is_proxy)[0][:-1, :-1]
    values = np.linalg.eigvalsh(covariance * (owners[:, None] != owners))
    clear = np.sum(values > 0.15 + 2.2 * noise * math.sqrt(len(values)))
    return min(int(clear), MOST_DIMENSIONS, (len(set(owners)) - 1) // 2)


def fit_latent(session: Session, census: NoisyCensus) -> LatentFit:
    study, scaling, random = session.study, census.scaling, session.random("redraws")
    columns = scaling.columns(study)
    is_proxy = proxy_mask(study, columns)
    owners = np.array([column.position for column in columns])[is_proxy]
    rate = float(scaling.outcome_mean) if study.outcome.type == "binary" else None
    used = np.flatnonzero(census.two_armed)
    rows = census.rows[used]
    everybody = _Sums(census, used)
    noise = math.sqrt(2 * len(used)) * census.product_noise / rows.sum() + rows.sum() ** -0.5
    agreements = _agreements(everybody.moments(), is_proxy, owners, noise)
    dimension = study.model.latent_dim or max(agreements, 1)
    groups = [everybody]
    if study.model.transfer == "none":
        groups = [_Sums(census, np.array([site])) for site in used]

    def column(
        random: np.random.Generator | None, noisy: bool = True
    ) -> tuple[Array, Array, float]:
        """Each site's effect and weights, and the reliability."""
        moments = [group.moments(random, noisy) for group in groups]
        solved = [solve(each, is_proxy, owners, dimension, rate) for each in moments]
        effects = np.concatenate([each.potential @ [-1, 1] for each in solved])
        arms = np.concatenate([_scores(*pair, rate) for pair in zip(solved, moments, strict=True)])
        return scaling.outcome_sd * effects, arms, min(each.reliability for each in solved)

    fits = [column(None), *(column(random) for _ in range(REDRAWS))]
    effects, arms = (np.stack([fit[part] for fit in fits], axis=1) for part in (0, 1))
    quiet = [rows @ column(random, noisy=False)[0] / rows.sum() for _ in range(DRAWS)]

    # A site with one arm takes the others' mean.
    every_effect = np.tile(rows @ effects / rows.sum(), (len(census.rows), 1))
    every_arm = np.tile(np.average(arms, axis=0, weights=rows), (len(census.rows), 1, 1, 1))
    average = every_effect[0].copy()
    every_effect[used], every_arm[used] = effects, arms
    gaps = every_arm[:, :, 1] - every_arm[:, :, 0]
    baselines = every_arm[:, :, 0] + census.treated_shares[:, None, None] * gaps
    every_effect = _borrow(session, every_effect, used, float(scaling.outcome_sd))
    gaps[:, :, 0] = _borrow(session, gaps[:, :, 0], used, 1.0)
    return LatentFit(
        dimension=np.array(dimension),
        reliability=np.array(fits[0][2] if agreements else 0.0),
        average=average,
        sampling_error=np.array(np.std(quiet, ddof=1)),
        effects=every_effect,
        weights=np.concatenate([baselines, gaps], axis=2)[:, : 1 + DRAWS],
    )


def _scores(solution: Solution, moments: ArmMoments, rate: float | None) -> Array:
    """(sites, 2, 1 + inputs): each arm's line, on the scale of an outcome head's scores."""
    levels = solution.levels
    slopes = np.broadcast_to(solution.slopes, (len(levels), *solution.slopes.shape))
    if rate is not None:
        # A logistic curve with the probit's height and slope at the site's mean patient.
        levels, sd = np.clip(levels, -4, 4), math.sqrt(rate * (1 - rate))
        risks, density = ndtr(levels), np.exp(-(levels**2) / 2) / math.sqrt(2 * math.pi)
        slopes = sd * (density / (risks * (1 - risks)))[..., None] * slopes
        levels = sd * (logit(risks) - logit(rate))
    shares = moments.shares / moments.shares.sum(axis=1, keepdims=True)
    centres = np.einsum("sa,sai->si", shares, moments.means[:, :, :-1])
    intercepts = levels - np.einsum("sai,si->sa", slopes, centres)
    return np.concatenate([intercepts[..., None], slopes], axis=2)


def _borrow(session: Session, columns: Array, used: Array, sd: float) -> Array:
    """(sites, columns) effects, each site's departure from the rest shrunk by its own error."""
    overall = columns[used].mean(axis=0)
    own = columns - overall
    variance = np.full((len(own), 1), 1e6 * sd**2)
    variance[used, 0] = own[used, 1:].var(axis=1) + 1e-12 * sd**2
    if session.study.model.transfer == "none" or len(own) == 1:
        return columns
    spread = Pooling.learn(own[:, :1], variance, 0.3 * sd, session.study.model.transfer).own
    trust = spread / (spread + variance)
    shrunk = trust * own
    normals = session.random("site effects").standard_normal(own[:, 1:].shape)
    shrunk[:, 1:] += (1 - trust) * math.sqrt(spread) * normals
    return np.asarray(overall + shrunk)
