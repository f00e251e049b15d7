"""From the arms' means to their difference and their ratios, with intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtrit

from causalrff.common.queries.scoring.averages import LEAST_EVENTS
from causalrff.common.records import Array
from causalrff.common.results.estimates import (
    NO_OUTCOME,
    NO_PATIENTS,
    ONE_ARM,
    Contrast,
    Count,
    Estimate,
)
from causalrff.common.study.outcomes import OutcomeType

LEAST_ARM = 5  # with fewer patients or clusters in an arm, no large-sample interval holds its level
_SIGNS = np.array([-1.0, 1.0])


@dataclass(frozen=True)
class Uncertain:
    """An estimate, its standard error, and that error's degrees of freedom."""

    value: float
    std_error: float
    freedom: float

    @property
    def margin(self) -> float:
        """Half of Student's 95% interval."""
        return self.std_error * quantile(self.freedom)

    def reported(self, rows: Count, back: Callable[[float], float] = float) -> Estimate:
        """As the estimate for so many `rows`, once it is brought `back` to its own scale."""
        low, high = back(self.value - self.margin), back(self.value + self.margin)
        return Estimate(
            estimate=back(self.value), std_error=self.std_error, ci_low=low, ci_high=high, rows=rows
        )


def quantile(freedom: float) -> float:
    """Half of Student's 95% interval with this `freedom`, in standard errors."""
    return float(stdtrit(min(freedom, 1e9), 0.975))


@dataclass(frozen=True)
class ArmMeans:
    """The first arm is the reference."""

    means: Array  # (arms,), in the outcome's units
    covariance: Array  # (arms, arms)
    rows: Array  # (arms,)
    units: Array  # (arms,): the rows or clusters that have an outcome
    # For each other arm with the reference: those without and with the event, counted at least to
    # `LEAST_EVENTS`.
    outcomes: Array
    events: Array | None = None  # (arms,), if they are known
    independent: bool = False  # whether each arm's mean has its own sample variance

    def pair(self, arm: int) -> "ArmMeans":
        """Those of the reference and this `arm` alone, which are what can be compared."""
        at = [0, arm]
        return ArmMeans(
            self.means[at],
            self.covariance[np.ix_(at, at)],
            self.rows[at],
            self.units[at],
            self.outcomes.reshape(-1, 2)[arm - 1],
            None if self.events is None else self.events[at],
            self.independent,
        )

    def combined(self, value: float, slopes: Array) -> Uncertain:
        """A `value` that has these `slopes` in the means, with its error by the delta method."""
        # Unless Welch's rule applies, the smaller arm is all that says how much that arm varies.
        freedom, parts = self.units.min() - 1, slopes**2 * np.diag(self.covariance)
        if self.independent and parts.any():
            freedom = 1 / np.sum((parts / parts.sum()) ** 2 / (self.units - 1))
        return Uncertain(value, math.sqrt(max(slopes @ self.covariance @ slopes, 0)), freedom)

    def effect(self, kind: OutcomeType) -> Uncertain | None:
        """A pair's second mean less the reference's, if it has an interval for this `kind`."""
        return None if self.doubt(kind) else self.combined(float(_SIGNS @ self.means), _SIGNS)

    def doubt(self, kind: OutcomeType | None = None) -> str | None:
        """Why no interval can be given; with an outcome's `kind`, none for a difference."""
        if self.units.min() < LEAST_ARM:
            few = "patients" if self.rows.min() < 2 * LEAST_ARM else "outcomes or clusters"
            return f"too few {few} for an interval"
        if kind and kind.is_risk and self.outcomes.min() < LEAST_EVENTS:
            return (
                f"too few {('without the event', 'events')[self.outcomes.argmin()]} for an interval"
            )
        return None

    @property
    def lack(self) -> str | None:
        """Why there is no estimate at all."""
        if not self.rows.all():
            return ONE_ARM if self.rows.any() else NO_PATIENTS
        return None if self.units.all() else NO_OUTCOME


def unavailable(note: str, kind: OutcomeType, rows: Count = None) -> Contrast:
    """A contrast of so many `rows`, for this `kind` of outcome, that has only a `note`."""
    blank = Estimate(rows=rows, note=note)
    ratio = blank if kind.is_risk else None
    return Contrast(
        control=blank, treated=blank, difference=blank, risk_ratio=ratio, odds_ratio=ratio
    )


def difference(arms: ArmMeans, kind: OutcomeType, rows: Count) -> Estimate:
    """The second of two `arms` less the reference, for this `kind` and so many `rows`."""

    def bounded(value: float) -> float:
        return min(max(value, -kind.largest_effect), kind.largest_effect)

    if arms.lack:
        return Estimate(rows=rows, note=arms.lack)
    if effect := arms.effect(kind):
        return effect.reported(rows, bounded)
    return Estimate(estimate=bounded(float(_SIGNS @ arms.means)), rows=rows, note=arms.doubt(kind))


def contrast(arms: ArmMeans, kind: OutcomeType, rows: Count) -> Contrast:
    """The second of two `arms` beside the reference, for this `kind` and so many `rows`."""
    if arms.lack:
        return unavailable(arms.lack, kind, rows)
    return Contrast(
        control=_mean(arms, kind, rows, 0),
        treated=_mean(arms, kind, rows, 1),
        difference=difference(arms, kind, rows),
        risk_ratio=_ratio(arms, rows, of_odds=False) if kind.is_risk else None,
        odds_ratio=_ratio(arms, rows, of_odds=True) if kind.is_risk else None,
    )


def _mean(arms: ArmMeans, kind: OutcomeType, rows: Count, arm: int) -> Estimate:
    def bounded(value: float) -> float:
        return min(max(value, kind.bounds[0]), kind.bounds[1])

    if arms.doubt():
        return Estimate(estimate=bounded(arms.means[arm]), rows=rows, note=arms.doubt())
    found = arms.combined(arms.means[arm], np.eye(len(arms.means))[arm]).reported(rows, bounded)
    if kind.is_risk and _has_few_events(arms)[arm]:
        low, _, high = _wilson(arms)[:, arm].tolist()
        return found.model_copy(update={"ci_low": low, "ci_high": high})
    return found


def _ratio(arms: ArmMeans, rows: Count, of_odds: bool) -> Estimate:
    risks = _risks(arms)
    if risks[0] == 0 or (of_odds and np.any(risks == 1)):
        return Estimate(rows=rows, note="an arm's risk is 0 or 1")
    scaled = risks / np.maximum(1 - risks, 1e-300) if of_odds else risks
    ratio = scaled[1] / scaled[0]
    if arms.doubt():
        return Estimate(estimate=ratio, rows=rows, note=arms.doubt())
    found = Estimate(estimate=0, rows=rows)
    if ratio:
        slopes = _SIGNS / np.maximum(risks * (1 - risks * of_odds), 1e-300)
        logarithm = arms.combined(math.log(ratio), slopes)
        found = logarithm.reported(rows, lambda value: math.exp(min(value, 700)))
    if _has_few_events(arms).any():
        limits = _wilson(arms)
        low, high = _mover(*(np.exp(logit(limits.clip(max=expit(30)))) if of_odds else limits).T)
        return found.model_copy(update={"ci_low": low, "ci_high": high})
    return found


def _risks(arms: ArmMeans) -> Array:
    """An adjusted risk can stray past its bounds, or off one that every patient is at."""
    risks = np.clip(arms.means, 0, 1)
    if arms.events is None:
        return risks
    return np.where(arms.events < 0.5, 0, risks)


def _has_few_events(arms: ArmMeans) -> Array:
    risks = _risks(arms)
    return np.asarray(np.minimum(risks, 1 - risks) * arms.rows < LEAST_EVENTS)


def _wilson(arms: ArmMeans) -> Array:
    """(3, arms): Wilson's low limit, the risk and his high limit, at each arm's effective size."""
    risks, z = _risks(arms), quantile(math.inf)
    implied = risks * (1 - risks) / np.maximum(np.diag(arms.covariance), 1e-300)
    size = np.where(implied > 0, np.minimum(implied, arms.rows), arms.units)
    middle = (risks * size + z**2 / 2) / (size + z**2)
    margin = z * np.sqrt(risks * (1 - risks) * size + z**2 / 4) / (size + z**2)
    return np.array([np.clip(middle - margin, 0, risks), risks, np.clip(middle + margin, risks, 1)])


def _mover(below: Array, above: Array) -> tuple[float, float]:
    """A ratio's limits, recovered from the (low, estimate, high) of what is `below` and `above`.

    Each solves (a − R·b)² = (a − a's limit)² + R²·(b − b's opposite limit)² for R.
    """
    (b_low, b, b_high), (a_low, a, a_high) = below, above

    def root(a_limit: float, b_limit: float) -> float:
        product = a_limit * (2 * a - a_limit) * b_limit * (2 * b - b_limit)
        return float(a * b + math.sqrt(max((a * b) ** 2 - product, 0)))

    low = a_low * (2 * a - a_low) / root(a_low, b_high) if a else 0.0
    return float(low), float(root(a_high, b_low) / max(b_low * (2 * b - b_low), 1e-100))
