"""What a site will take part in."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from causalrff.client.site.noise import has_sampler
from causalrff.common.records import Array
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Privacy, Study
from causalrff.common.study.settings_file import Number, Settings, Whole, read_settings
from causalrff.proto.v1 import causalrff_pb2 as wire

POLICY_TEMPLATE = """\
# What this site will take part in. It stays here, and a change counts at once.
format = 1

# "manual": each plan waits for `causalrff site approve`.
# "automatic": any plan that names this site runs, within the limits below.
approval = "manual"

# With fewer eligible rows than this, the site sends nothing.
min_rows = 50

# Each treatment arm must be empty or at least this large.
min_arm = 10

# No sum over fewer patients leaves, and the report withholds smaller counts.
# A private study has noise instead.
min_cell = 5

# If set, only studies with [privacy] run, and their ε may add up to this, for good.
# For such a study, min_rows and min_arm are judged on noisy counts.
# max_epsilon = 8.0
# max_delta = 1e-5
"""


class Policy(Settings):
    """What policy.toml holds."""

    format: Literal[1] = 1
    approval: Literal["manual", "automatic"] = "manual"
    min_rows: Whole = Field(default=50, ge=0)
    min_arm: Whole = Field(default=10, ge=0)
    min_cell: Whole = Field(default=5, ge=0)
    max_epsilon: Number | None = Field(default=None, ge=0)
    max_delta: Number = Field(default=1e-5, gt=0, lt=1)  # the δ at which max_epsilon holds


NO_POLICY = Policy(approval="automatic", min_rows=0, min_arm=0, min_cell=0)
"""For a simulation, whose user holds all the data."""


def read_policy(path: Path) -> Policy:
    """The policy in the file `path`."""
    return read_settings(path, Policy)


def refusal(policy: Policy, study: Study, cohort: Cohort) -> tuple[wire.Code | None, str]:
    """The code by which `policy` refuses `study` on this `cohort`, if it does, and why.

    The words hold counts, so they must stay at the site.
    """
    if study.privacy:
        code, reasons = wire.AGAINST_POLICY, _privacy_reasons(policy, study.privacy)
    elif policy.max_epsilon is not None:
        code = wire.AGAINST_POLICY
        reasons = ["the study has no [privacy], and max_epsilon allows only studies that do"]
    else:
        code, reasons = wire.TOO_SMALL, _size_reasons(policy, study, cohort)
    return code if reasons else None, "; ".join(reasons)


def _size_reasons(policy: Policy, study: Study, cohort: Cohort) -> list[str]:
    rows, reasons = len(cohort.outcome), []
    if rows == 0:
        reasons.append(f"no row is eligible for {study.name!r} and has a treatment")
    elif rows < policy.min_rows:
        reasons.append(f"the study keeps {rows} rows, and min_rows is {policy.min_rows}")
    for at, arm in reversed(list(enumerate(study.arms))):
        if 0 < (size := int((cohort.treatment == at).sum())) < policy.min_arm:
            reasons.append(f"the {arm} arm has {size} rows, and min_arm is {policy.min_arm}")
    return reasons


def _privacy_reasons(policy: Policy, privacy: Privacy) -> list[str]:
    """None depends on the rows, since a refusal is an answer too."""
    reasons = []
    if not has_sampler():
        reasons.append("[privacy] needs OpenDP here (pip install 'causalrff[privacy]')")
    if policy.max_epsilon is not None and privacy.epsilon > policy.max_epsilon:
        reasons.append(f"its ε is {privacy.epsilon:g}, and max_epsilon is {policy.max_epsilon:g}")
    return reasons


def noisy_refusal_reasons(policy: Policy, arms: Array, noise: float) -> list[str]:
    """The limits of `policy` that the counts of `arms` break beyond doubt, given their `noise`.

    So a plan cannot slip past them by a huge ε, and where they are in doubt the noise protects.
    """
    doubt, reasons = max(4 * noise, 0.5), []
    if policy.min_rows and arms.sum() + max(4 * len(arms) ** 0.5 * noise, 0.5) < policy.min_rows:
        reasons.append(f"the study keeps fewer rows than min_rows, which is {policy.min_rows}")
    if any(doubt < size < policy.min_arm - doubt for size in arms):
        reasons.append(f"an arm has fewer rows than min_arm, which is {policy.min_arm}")
    return reasons
