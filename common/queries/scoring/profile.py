"""Profile: what a site lacks, and the scale of its values, to compare with other sites'."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.inputs import level_counts
from causalrff.common.privacy.cells import ALL_BUT_FEW, FEW, coded, rounded_at_random
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.base import OwnQuery
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.columns import rare_inputs, reported_columns
from causalrff.common.queries.scoring.roles import roles
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.limits import MAX_FILE_ROWS
from causalrff.common.study.plan import Study

NO_SD = -1.0  # in place of a standard deviation that is not sent


@dataclass(frozen=True, eq=False)
class Profile(Record):
    missing: Array  # (covariates,), coded
    levels: (
        Array  # each covariate's in turn: how many have it, rounded, or `FEW` if that is not sent
    )
    mean: Array  # (continuous covariates,), pulled in and standardised
    sd: Array


def profile_shapes(study: Study) -> Shapes:
    """Those of a `Profile` in this `study`."""
    levels = level_counts(study)
    scales = dict.fromkeys(("mean", "sd"), (int(np.sum(levels == 0)),))
    return {"missing": levels.shape, "levels": (int(levels.sum()),), **scales}


def missing_counts(rows: Rows, min_cell: int) -> Array:
    """(covariates,): how many of a site's `rows` lack each, coded under `min_cell`."""
    return coded(np.isnan(rows.cohort.covariates).sum(axis=0), rows.count, min_cell)


def _level_counts(rows: Rows, basis: Basis) -> Iterator[Array]:
    """Exact counts, taken from the study's exact totals, would leave another site's small one."""
    found, random = roles(basis), rows.random_by_columns()
    rare = basis.layout.inputs.covariate[rare_inputs(basis) > 0]
    alike = np.count_nonzero(basis.layout.roster.arms @ rows.arms)  # sites that share an arm
    for at in np.flatnonzero(basis.layout.levels):
        column, levels = rows.cohort.covariates[:, at], basis.layout.levels[at]
        counts = np.bincount(np.nan_to_num(column, nan=levels).astype(int), minlength=levels + 1)
        shown = np.array(
            [n is not None for n in withhold(counts[:, None], found.min_cell).row_totals]
        )
        # With one other site, a level is rare in the study whenever it is small at either.
        shown &= found.reporting[rows.place] and (alike > 2 or at not in rare)
        sent = np.where(shown, rounded_at_random(counts * shown, found.min_cell, random), FEW)
        # Where few have a value, what none of them has would describe each.
        nobody = 0 if counts[:-1].sum() >= max(found.min_cell, 1) else FEW
        yield np.where(counts == 0, nobody, sent)[:-1]


class ProfileQuery(OwnQuery[Basis, Profile]):
    name = "profile"
    sends = (
        "How many patients lack each covariate, with 'few' for a count under min_cell; how many "
        "have each level that is not rare, rounded at random to a multiple of min_cell; and each "
        "continuous covariate's mean and standard deviation, with extreme values pulled in."
    )
    max_rounds = 1
    request = Basis
    reply = Profile

    def reply_shapes(self, study: Study, request: Basis) -> Shapes:
        return profile_shapes(study)

    def check_reply(self, study: Study, request: Basis, reply: Profile) -> None:
        super().check_reply(study, request, reply)
        expect_whole("missing", reply.missing, ALL_BUT_FEW, MAX_FILE_ROWS, len(reply.missing))
        expect_whole("levels", reply.levels, FEW, 2 * MAX_FILE_ROWS, len(reply.levels))
        expect(np.all(np.abs([reply.mean, reply.sd]) < 1e100), "a mean is out of range")

    def compute(self, rows: Rows, request: Basis) -> Profile:
        inputs, found = request.layout.inputs, roles(request)
        count, total, squares = reported_columns(rows, request)[1].sum(axis=1)
        # The mean of a covariate with two values is a count, which may be small here.
        two_valued = inputs.covariate[inputs.continuous[inputs.is_indicator[inputs.continuous]]]
        sent = found.reporting[rows.place] & (count > 1) & ~np.isin(inputs.ranked, two_valued)
        mean = total / np.maximum(count, 1)
        variance = np.maximum(squares - mean * total, 0) / np.maximum(count - 1, 1)
        return Profile(
            missing_counts(rows, found.min_cell),
            np.concatenate([np.zeros(0, np.int64), *_level_counts(rows, request)]),
            np.where(sent, mean, 0),
            np.where(sent, np.sqrt(variance), NO_SD),
        )


PROFILE = ProfileQuery()
