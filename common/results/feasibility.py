"""What feasibility.json holds: how many patients each site could give to a study."""

from typing import Literal

from causalrff.common.results.estimates import Count, Entry
from causalrff.common.study.plan import Study


class LeftOut(Entry):
    """A site of the plan that took no part."""

    site: str
    code: str  # such as "withdrawn" or "too_small"
    reason: str  # a clause about "it"


class PatientCount(Entry):
    rows: Count
    arms: dict[str, Count]  # a patient who is left out may be in none


class SiteFeasibility(Entry):
    excluded: dict[str, PatientCount]  # by reason, in order. Each counts under the first.
    eligible: PatientCount


class Feasibility(Entry):
    format: Literal[1] = 1
    study: Study
    sites: dict[str, SiteFeasibility]
    total: SiteFeasibility  # of those sites
    left_out: list[LeftOut]
