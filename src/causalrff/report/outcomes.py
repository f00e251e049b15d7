"""The words and number formats that depend on the type of a study's outcome.

The page and the terminal take them from here, so a new type of outcome needs only one more
function in `_BY_TYPE`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from causalrff.common.results import Described

YES_NO = {"1": "0", "y": "n", "yes": "no", "true": "false"}
"""Labels that mean only "it happened", and their opposites. A sentence can do without them."""


@dataclass(frozen=True, kw_only=True)
class OutcomeWording:
    """How one study's outcome is spoken of. The examples are for a risk."""

    subject: str  # what the treatment changes: "the risk of death"
    level: str  # the summary of one arm: "Risk"
    difference: str  # treated minus control: "Risk difference"
    unit: str  # of a difference, as an axis names it: "percentage points"

    # The page multiplies levels and differences by `factor`, and then marks them as follows.
    factor: float = 1
    level_symbol: str = ""  # straight after a level: "%"
    short_unit: str = ""  # of a difference, in a heading: "points"
    spoken_unit: str = ""  # after a difference, in a sentence: "percentage points"

    ratios: Mapping[str, str] = field(default_factory=dict)  # each one's key in results, and name
    e_value_caveat: str = ""

    @property
    def level_heading(self) -> str:
        """The level's name with its symbol: "Risk, %"."""
        return ", ".join(filter(None, [self.level, self.level_symbol.strip()]))

    @property
    def difference_heading(self) -> str:
        """The difference's name with its unit: "Risk difference, points"."""
        return ", ".join(filter(None, [self.difference, self.short_unit]))


def outcome_wording(results: Described) -> OutcomeWording:
    """The wording for the outcome of the study that gave `results`."""
    return _BY_TYPE[results.study.outcome.type](results)


def _mean(results: Described) -> OutcomeWording:
    study, outcome = results.study, results.study.outcome
    name, unit = study.title(outcome.column), outcome.unit or ""
    return OutcomeWording(
        subject=f"the mean of {name}",
        level="Mean",
        difference="Mean difference",
        unit=unit or name,
        level_symbol=unit and f" {unit}",
        short_unit=unit,
        spoken_unit=unit,
        e_value_caveat="For a continuous outcome these are approximate.",
    )


def _risk(results: Described) -> OutcomeWording:
    outcome = results.study.outcome
    event = "" if outcome.event.lower() in YES_NO else f" = {outcome.event}"
    return OutcomeWording(
        subject=f"the risk of {results.study.title(outcome.column)}{event}",
        level="Risk",
        difference="Risk difference",
        unit="percentage points",
        factor=100,
        level_symbol="%",
        short_unit="points",
        spoken_unit="percentage points",
        ratios={"risk_ratio": "Risk ratio", "odds_ratio": "Odds ratio"},
    )


def _risk_by_horizon(results: Described) -> OutcomeWording:
    outcome, risk = results.study.outcome, _risk(results)
    return replace(risk, subject=f"{risk.subject} by {outcome.horizon:g} {outcome.time_unit}")


_BY_TYPE: dict[str, Callable[[Described], OutcomeWording]] = {
    "continuous": _mean,
    "binary": _risk,
    "survival": _risk_by_horizon,
}
