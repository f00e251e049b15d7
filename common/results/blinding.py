"""What a blinded study shows before any effect, and the record of its unblinding."""

from typing import Literal

from pydantic import AwareDatetime, Field

from causalrff.common.results.codes import Codes
from causalrff.common.results.comparisons import ArmChecks
from causalrff.common.results.diagnostics import (
    ArmName,
    Balance,
    Characteristic,
    Exclusion,
    Gaps,
    LostArm,
    Overlap,
    Patients,
    SiteCharacteristic,
    Unrecorded,
)
from causalrff.common.results.estimates import Caution, Entry
from causalrff.common.results.feasibility import LeftOut
from causalrff.common.results.further import FurtherEffect
from causalrff.common.study.plan import Study


class Diagnostics(Entry):
    """What diagnostics.json holds. Each table is as in the results, and none has its outcome."""

    format: Literal[1] = 1
    study: Study
    made: AwareDatetime
    sites: dict[str, Patients]
    total: Patients
    min_cell: int
    warnings: list[Caution] = Field(default_factory=list)
    left_out: list[LeftOut] = Field(default_factory=list)
    exclusions: list[Exclusion]
    baseline: list[Characteristic]
    site_baseline: list[SiteCharacteristic]
    missing: list[Gaps]
    missing_outcomes: dict[ArmName, LostArm] | None
    unrecorded: list[Unrecorded]
    balance: list[Balance]
    overlap: Overlap | None
    codes: Codes | None = None
    negative_controls: list[FurtherEffect] = Field(default_factory=list)
    comparisons: list[ArmChecks] = Field(default_factory=list)


class Blinding(Entry):
    diagnostics: Diagnostics  # as they stood before any outcome was used
    unblinded: AwareDatetime
    # When another run of the same plan was unblinded, if that was earlier.
    unblinded_before: AwareDatetime | None = None
