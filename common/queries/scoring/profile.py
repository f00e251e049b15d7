"""Profile: what a site lacks, and the scale of its values, to compare with other sites'."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.inputs import level_counts
from causalrff.common.privacy.cells import ALL_BUT_FEW, coded
from causalrff.common.queries.base import OwnQuery
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.columns import reported_columns
from causalrff.common.queries.scoring.roles import roles
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.limits import MAX_FILE_ROWS
from causalrff.common.study.plan import Study

NO_SD = -1.0  # in place of a standard deviation that is not sent


@dataclass(frozen=True, eq=False)
class Profile(Record):
    missing: Array  # (covariates,), coded
    absent: Array  # each covariate's levels in turn: 1 for a level that nobody has
    mean: Array  # (continuous covariates,), pulled in and standardised
    sd: Array


def profile_shapes(study: Study) -> Shapes:
    """Those of a `Profile` in this `study`."""
    levels = level_counts(study)
    scales = dict.fromkeys(("mean", "sd"), (int(np.sum(levels == 0)),))
    return {"missing": levels.shape, "absent": (int(levels.sum()),), **scales}


def missing_counts(rows: Rows, min_cell: int) -> Array:
    """(covariates,): how many of a site's `rows` lack each, coded under `min_cell`."""
    return coded(np.isnan(rows.cohort.covariates).sum(axis=0), rows.count, min_cell)


class ProfileQuery(OwnQuery[Basis, Profile]):
    name = "profile"
    sends = (
        "How many patients lack each covariate, with 'few' for a count under min_cell; which "
        "levels nobody has; and each continuous covariate's mean and standard deviation, with "
        "extreme values pulled in."
    )
    max_rounds = 1
    request = Basis
    reply = Profile

    def reply_shapes(self, study: Study, request: Basis) -> Shapes:
        return profile_shapes(study)

    def check_reply(self, study: Study, request: Basis, reply: Profile) -> None:
        super().check_reply(study, request, reply)
        expect_whole("missing", reply.missing, ALL_BUT_FEW, MAX_FILE_ROWS, len(reply.missing))
        expect_whole("absent", reply.absent, 0, 1, len(reply.absent))
        expect(np.all(np.abs([reply.mean, reply.sd]) < 1e100), "a mean is out of range")

    def compute(self, rows: Rows, request: Basis) -> Profile:
        inputs, found = request.layout.inputs, roles(request)
        absent = [np.zeros(0, np.int64)]
        for column, levels in zip(rows.cohort.covariates.T, request.layout.levels, strict=True):
            if levels:
                counts = np.bincount(column[~np.isnan(column)].astype(int), minlength=levels)
                # Where few have a value, what none of them has would describe each.
                absent.append((counts == 0) & (counts.sum() >= max(found.min_cell, 1)))
        count, total, squares = reported_columns(rows, request)[1].sum(axis=1)
        # The mean of a covariate with two values is a count, which may be small here.
        two_valued = inputs.covariate[inputs.continuous[inputs.is_indicator[inputs.continuous]]]
        sent = found.reporting[rows.place] & (count > 1) & ~np.isin(inputs.ranked, two_valued)
        mean = total / np.maximum(count, 1)
        variance = np.maximum(squares - mean * total, 0) / np.maximum(count - 1, 1)
        return Profile(
            missing_counts(rows, found.min_cell),
            np.concatenate(absent),
            np.where(sent, mean, 0),
            np.where(sent, np.sqrt(variance), NO_SD),
        )


PROFILE = ProfileQuery()
