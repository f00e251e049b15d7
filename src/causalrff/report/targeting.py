"""Whom to treat, in words, for the page and the terminal."""

from causalrff.common.results import Estimate, Results
from causalrff.report.outcomes import outcome_wording
from causalrff.report.wording import Units

FIFTH_NAMES = ("Highest fifth", "Second", "Third", "Fourth", "Lowest fifth")


def ranking(results: Results) -> str:
    """Whether the model of `results` tells who benefits most, as a sentence."""
    assert results.targeting
    found = results.targeting.autoc
    verdict = "does" if (found.ci_low or 0) > 0 else "is not shown to"
    return (
        f"On patients that it has not seen, the model {verdict} find those who benefit most "
        f"(AUTOC {_size(results, found)})."
    )


def rule(results: Results) -> str:
    """The rule of `results` and its gain, as sentences."""
    assert results.targeting
    found = results.targeting.rule
    if len(found.leaves) == 1:
        return "No rule of one or two splits was found that does better than treating all or none."
    whom = ", or ".join(f"where {leaf.words}" for leaf in found.leaves if leaf.treat)
    if found.gain.estimate is None:
        return f"The rule is to treat {whom}. Too few were left to judge it, so do not use it."
    lows = found.gain_over_all.ci_low or 0, found.gain_over_none.ci_low or 0
    verdict = (
        "" if min(lows) > 0 else " It is not shown to be better than treating everybody alike."
    )
    return (
        f"The rule is to treat {whom}. Over treating {found.against}, it gains "
        f"{_size(results, found.gain)}.{verdict}"
    )


def _size(results: Results, found: Estimate) -> str:
    units = Units.of(results, percent=True)
    size = f"{units.number(found.estimate or 0)} {outcome_wording(results).spoken_unit}".rstrip()
    return f"{size}, 95% CI {units.interval(found)}"
