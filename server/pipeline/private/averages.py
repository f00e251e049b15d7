"""Average effects from noisy sums. An interval holds sampling error, noise and likely bias."""

import math

import numpy as np

from causalrff.common.queries.private.scores import (
    PRODUCT_PARTS,
    SCORE,
    SUBGROUP_PARTS,
    subgroup_levels,
)
from causalrff.common.records import Array
from causalrff.common.results.estimates import NO_OVERLAP, SHRUNK, Contrast, Estimate
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.contrasts import (
    ArmMeans,
    contrast,
    difference,
    unavailable,
)
from causalrff.server.pipeline.private.census import CLEAR, NoisyCensus
from causalrff.server.pipeline.private.fit import PrivateFit
from causalrff.server.pipeline.private.scoring import PrivateScores, score_variance

DROWNED = "the noise hides so few patients"
NO_OVERLAP_LOSS = 0.55  # of the weight: each patient who could have had only one arm loses 1
_TO_ARMS = np.array([[1.0, 0.0], [1.0, 1.0]])  # from (control, effect) to (control, treated)


class Average:
    """Over some of the sites."""

    def __init__(
        self,
        study: Study,
        census: NoisyCensus,
        fit: PrivateFit,
        scores: PrivateScores,
        sites: Array,
    ) -> None:
        self._study, self._census, self._fit, self._ranges = study, census, fit, scores.ranges
        self._kind = study.outcome.kind
        self._sites = sites
        self._sums = {name: a[sites].sum(axis=0) for name, a in scores.sums.arrays().items()}
        root = math.sqrt(len(sites))
        self._noise = {name: root * sd for name, sd in SCORE.noise(study).items()}
        self._counts, self._count_noise = (
            census.counts[sites].sum(axis=0),
            root * census.count_noise,
        )
        counted = np.array([study.estimand == "ate", 1.0])
        self._size = float(self._counts @ counted)
        self._size_noise = float(self._count_noise * np.linalg.norm(counted))
        self.rows = max(round(float(self._counts.sum())), 0)
        self.is_visible = self._size > CLEAR * self._size_noise + 0.5

    def doubly_robust(self) -> Contrast:
        if not self.is_visible:
            return unavailable(DROWNED, self._kind, self.rows)
        if self.lacks_overlap:
            return unavailable(NO_OVERLAP, self._kind, self.rows)
        ranges = self._ranges
        centre, reach = np.array([ranges.control, ranges.effect]).T
        placed = np.array([self._sums["control"], self._sums["effect"]]) / self._size
        covariance = self.sampling_covariance() + self.noise_covariance()
        covariance += self.bias() ** 2 * np.outer([-0.5, 1], [-0.5, 1])
        means = _TO_ARMS @ (centre + reach * placed)
        arms = self._arms(means, _TO_ARMS @ covariance @ _TO_ARMS.T, self._counts)
        return contrast(arms, self._kind, self.rows)

    def sampling_covariance(self) -> Array:
        """Of (control, effect)."""
        reach = np.array([self._ranges.control[1], self._ranges.effect[1]])
        sums = np.array([self._sums["control"], self._sums["effect"]])
        effect, both, control = self._sums["products"] / PRODUCT_PARTS
        products = np.array([[control, both], [both, effect]]) - np.outer(sums, sums) / self._size
        noise = self._noise["products"] / PRODUCT_PARTS[[2, 0]]
        squares = self._squares(np.diag(products), noise, self._size, reach)
        both = np.clip(products[0, 1], -np.sqrt(squares.prod()), np.sqrt(squares.prod()))
        spread = np.array([[squares[0], both], [both, squares[1]]])
        return np.asarray(spread * np.outer(reach, reach) / self._size**2)

    def noise_covariance(self) -> Array:
        """Of (control, effect): from the noise on their sums, and on the count below them."""
        reach = np.array([self._ranges.control[1], self._ranges.effect[1]])
        by_size = np.array([self._sums["control"], self._sums["effect"]]) / self._size
        own = np.diag([self._noise["control"] ** 2, self._noise["effect"] ** 2])
        placed = own + self._size_noise**2 * np.outer(by_size, by_size)
        return np.asarray(placed * np.outer(reach, reach) / self._size**2)

    @property
    def lacks_overlap(self) -> bool:
        lost = math.sqrt(2) * (self._sums["trimmed"][0] - CLEAR * self._noise["trimmed"])
        return self.is_visible and bool(lost > NO_OVERLAP_LOSS * self._size)

    def trimmed(self) -> Array:
        """Beyond their noise: the share of weight lost to the cap, and the net share clipped."""
        lost, clipped = math.sqrt(2) * self._sums["trimmed"]
        noise = math.sqrt(2) * self._noise["trimmed"]
        return np.maximum([lost - noise, abs(clipped) - 2.5 * noise], 0) / self._size

    def bias(self) -> float:
        """The likely size of what shrinkage, capped weights and clipped scores leave."""
        fit, sites, rows = self._fit, self._sites, self._census.rows[self._sites]
        errors = np.mean(fit.errors[:, sites, 0] ** 2, axis=0) @ fit.squares
        misfit = np.sqrt(fit.slope**2 * errors + fit.unseen[0, sites] ** 2)
        confounding, misfit = np.average([fit.confounding[sites], misfit], axis=1, weights=rows)
        lost, clipped = self.trimmed()
        chance = np.std(fit.chance_bias[:, sites] @ rows) / rows.sum()
        return math.hypot(confounding, chance, lost * misfit / 2, clipped * self._ranges.effect[1])

    def model_effect(self) -> Estimate:
        if not self.is_visible:
            return Estimate(rows=self.rows, note=DROWNED)
        centre, reach = self._ranges.model
        effect = centre + reach * np.clip(self._sums["model"] / self._size, -1, 1)
        return Estimate(estimate=effect, rows=self.rows, note=SHRUNK)

    def crude(self) -> Contrast:
        counts = self._counts
        if counts.min() < CLEAR * self._count_noise + 0.5:
            return unavailable(DROWNED, self._kind, self.rows)
        centre, reach = self._ranges.outcome
        placed = self._sums["crude"] / counts
        means = centre + reach * placed
        noise = reach**2 * (self._noise["crude"] ** 2 + (placed * self._count_noise) ** 2)
        spread = self._census.scaling.outcome_sd**2
        if self._kind.is_risk:
            spread = np.maximum(means * (1 - means), 0)
        covariance = np.diag(spread / counts + noise / counts**2)
        return contrast(self._arms(means, covariance, counts), self._kind, self.rows)

    def subgroups(self) -> list[Estimate]:
        """In the order of `subgroup_levels`."""
        if not subgroup_levels(self._study):
            return []
        if self.lacks_overlap:
            return [Estimate(note=NO_OVERLAP)] * len(self._sums["subgroups"])
        unit = math.sqrt(len(self._study.subgroups)) / SUBGROUP_PARTS
        noise, (centre, reach) = unit * self._noise["subgroups"], self._ranges.effect
        found = []
        for total, square, size in unit * self._sums["subgroups"]:
            rows = max(round(size), 0) if self._study.estimand == "ate" else None
            if size < CLEAR * noise[2] + 0.5 or not self.is_visible:
                found.append(Estimate(rows=rows, note=DROWNED))
                continue
            placed = total / size
            squares = self._squares(square - placed * total, noise[1], size, reach)
            variance = (squares + noise[0] ** 2 + (placed * noise[2]) ** 2) * (reach / size) ** 2
            means = self._ranges.control[0] + np.array([0, centre + reach * placed])
            covariance = np.diag([0, variance + self.bias() ** 2])
            arms = self._arms(means, covariance, self._counts * size / self._size)
            found.append(difference(arms, self._kind, rows))
        return found

    def _squares(self, seen: Array, noise: Array, size: float, reach: Array) -> Array:
        """Summed squares, raised to what the fit implies as far as their noise leaves room."""
        implied = size * score_variance(self._study, self._census, self._fit) / reach**2
        return np.asarray(np.maximum(np.clip(implied, seen, seen + 2 * noise), 0))

    def _arms(self, means: Array, covariance: Array, counts: Array) -> ArmMeans:
        # An interval is refused for too few patients or events only if the noise leaves no doubt.
        counts = np.maximum(counts, 2 * self._count_noise)
        doubt = np.minimum(2 * self._count_noise, counts / 2)
        events = np.clip(counts * means, doubt, counts - doubt)
        sizes, both = np.rint(counts), np.array([np.sum(counts - events), events.sum()])
        return ArmMeans(means, covariance, sizes, sizes, both, events)
