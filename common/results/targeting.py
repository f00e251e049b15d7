"""Whom to treat, as results.json holds it.

An effect is treated minus control. A benefit or a gain has the sign that makes more better.
"""

from causalrff.common.results.estimates import Entry, Estimate

NO_RULE = "no split did better than treating everybody alike"


class Fifth(Entry):
    fifth: int  # from 1, which has the most predicted benefit at each site
    effect: Estimate


class TargetingPoint(Entry):
    share: float  # of the patients, from the most predicted benefit down
    benefit: Estimate  # theirs, less the average patient's


class Leaf(Entry):
    words: str
    treat: bool
    share: float | None  # of the patients
    effect: Estimate


class Rule(Entry):
    """It is chosen on half of the patients, and every figure is from the others."""

    leaves: list[Leaf]
    against: str  # "all" or "none": whom it seemed better to treat, in the half that chose
    gain: Estimate  # over that, for the average patient
    gain_over_all: Estimate
    gain_over_none: Estimate


class Targeting(Entry):
    rows: int  # those that were ranked
    tied: int  # those of them that count in more than one fifth, to keep the cell rules
    fifths: list[Fifth]
    autoc: Estimate
    curve: list[TargetingPoint]
    rule: Rule
