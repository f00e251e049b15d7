"""A site's rows once the codes are chosen, with a number of codes that betrays no rare one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalrff.common.privacy.cells import LEAST_MIN_CELL
from causalrff.common.queries.codes.vocabulary import code_table
from causalrff.common.queries.rows import Rows, row_hashes
from causalrff.common.records import Array
from causalrff.common.study.with_codes import coded_study

_PADDED_CELLS = 3  # an arm then has under 5 such patients about once in a thousand times


def coded_rows(rows: Rows, chosen: Sequence[str]) -> Rows:
    """The same patients as these `rows`, with the covariates that the `chosen` codes add."""
    added = code_table(rows).covariates(chosen)
    added[:, 0] += padding(rows)
    cohort = replace(rows.cohort, covariates=np.hstack([rows.cohort.covariates, added]))
    found = rows.recast(coded_study(rows.study, chosen), cohort)
    found.coded = rows.coded
    return found


def padding(rows: Rows) -> Array:
    """(rows,): a secret few of the `rows` in each arm, who count as having one more code.

    The number of codes, less the chosen codes, could else pick out the one patient with a rare
    code. Neither a patient's arm nor any outcome has a say in who they are.
    """
    none = np.zeros(rows.count)
    hashes = row_hashes(replace(rows.cohort, treatment=none, outcome=none, ending=None), np.float32)
    secret = np.random.default_rng(int(hashes.sum())).integers(2**64, dtype=np.uint64)
    wanted = _PADDED_CELLS * max(rows.min_cell, LEAST_MIN_CELL)
    share = min(wanted / rows.arms[rows.arms > 0].min(), 0.5)
    return np.asarray(hashes * (secret | np.uint64(1)) / 2.0**64 < share)
