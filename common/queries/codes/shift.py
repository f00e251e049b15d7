"""How far the estimate would move, were each site to allow at home for every code that it has."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.scores import ESTIMANDS
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.codes.offsets import CodeRidge, residuals_of
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.omission import OMISSION, OmissionRequest
from causalrff.common.queries.scoring.roles import roles
from causalrff.common.queries.survival.levels import Baselines
from causalrff.common.queries.survival.patients import scored_site
from causalrff.common.records import Array, Record, Shapes, zeros
from causalrff.common.study.plan import Study

# Chance passes this z in one study of 80, whose interval is then wider and misses about half the
# time. That costs about half a point of coverage where the other codes do not confound.
_BEYOND_CHANCE = 2.5
# Patients share their codes' weights. Where some codes together say who is in an arm, as a drug's
# package codes do, the noise in those weights adds up over the whole arm. The variance that follows
# from the residuals is then many times that of independent patients. Else the two about agree, and
# the second is the less swollen by true confounding.
_SHARED = 2.0


@dataclass(frozen=True, eq=False)
class CodeShift(Record):
    """Each is (other arms,), of what the offsets change in the scores of the plan's estimand."""

    sums: Array
    squares: Array

    @property
    def is_beyond_chance(self) -> bool:
        return bool(np.any(self.sums**2 > _BEYOND_CHANCE**2 * self.squares))


def primary_offsets(rows: Rows, final: FinalFit, baselines: Baselines | None) -> Array:
    """The `code_offsets` of a site's `rows`, beside a `final` fit and any `baselines`."""
    return _worked_out(rows, OmissionRequest(final, baselines))[0]


def _worked_out(rows: Rows, request: OmissionRequest) -> tuple[Array, CodeShift]:
    def make() -> tuple[Array, CodeShift]:
        unflagged = np.zeros(len(rows.study.covariates))
        site = scored_site(rows, request.final, unflagged, request.baselines)
        residuals = residuals_of(rows, lambda index: site.chunk(index).plain)
        ridge = CodeRidge(rows, residuals, site.layout.roster.min_cell)
        estimand = ESTIMANDS[rows.study.estimand]
        slopes = np.empty((rows.count, len(rows.arms) - 1))  # of each score, in its offset
        for chunk in map(site.chunk, range(rows.chunks)):
            moved = estimand.scores(replace(chunk.plain, offset=1.0)).value
            moved = moved - estimand.scores(chunk.plain).value
            slopes[chunk.at] = moved[:, 1:] - moved[:, :1]
        offsets = ridge.offsets()
        changes = slopes * offsets[:, None]
        parts = np.hstack([changes, np.column_stack([*map(ridge.influence, slopes.T)])])

        def work(index: int) -> tuple[Array, ...]:
            at = site.chunk(index).at
            return changes[at].sum(axis=0), np.sum(site.unit_sums(at, parts[at]) ** 2, axis=0)

        sums, squares = rows.total(work)
        apart, together = np.split(squares, 2)
        return offsets, CodeShift(sums, np.where(together > _SHARED * apart, together, apart))

    return rows.latest(CodeShift, request.digest, make)


class CodeShiftQuery(SummedQuery[OmissionRequest, CodeShift]):
    name = "code_shift"
    sends = (
        "How far the effect would move if this site's own model of the outcome had every code: one "
        "sum over all patients, and its variance. That model does not leave."
    )
    max_rounds = 1
    request = OmissionRequest
    reply = CodeShift
    encoding = WIDE

    def label(self, request: OmissionRequest) -> bytes:
        return self.name.encode() + b"\0" + OMISSION.label(request)

    def check_request(self, study: Study, request: OmissionRequest) -> None:
        OMISSION.check_request(study, request)

    def reply_shapes(self, study: Study, request: OmissionRequest) -> Shapes:
        return dict.fromkeys(("sums", "squares"), (len(study.arms) - 1,))

    def compute(self, rows: Rows, request: OmissionRequest) -> CodeShift:
        if not roles(request.final.group.kernels.basis).compared[rows.place]:
            return zeros(CodeShift, self.reply_shapes(rows.study, request))
        return _worked_out(rows, request)[1]


CODE_SHIFT = CodeShiftQuery()
