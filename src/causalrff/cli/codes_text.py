"""What `site check` says of a table of codes."""

import numpy as np

from causalrff.client.site.policy import Policy
from causalrff.common.data.code_list import CodeList
from causalrff.common.errors import InputError
from causalrff.common.names import counted, listed
from causalrff.common.privacy.cells import LEAST_MIN_CELL
from causalrff.common.queries.codes.vocabulary import common_codes
from causalrff.common.study import limits
from causalrff.common.study.code_table import CodeTable


def describe_codes(read: CodeList, table: CodeTable, policy: Policy) -> str:
    """The codes that were `read`, the kept patients' `table` of them, and what a `policy` sends."""
    source, common = read.cells.table, len(common_codes(table, policy.min_cell))
    if common > limits.MAX_CODES:
        raise InputError(
            f"{source.name} has {common:,} common codes, and the limit is {limits.MAX_CODES:,}. "
            "Shorten them, as from E11.65 to E11, or ask for a plan with a vocabulary."
        )
    commonest = np.argsort(-table.patients[:-1], kind="stable")[:5]
    named = not (read.study.codes and read.study.codes.vocabulary)
    lines = [
        f"{source.name}: {counted(read.cells.rows.height, 'row')}",
        f"  The kept patients have {counted(len(table.names), 'code')} that the plan allows"
        + f", above all {listed(table.names[at] for at in commonest)}" * bool(table.names),
        f"  Common, in at least {max(policy.min_cell, LEAST_MIN_CELL)} patients: {common:,}"
        + ". Their names would leave, and no other's" * named,
        f"  Kept patients with no code: {np.sum(table.counts == 0):,}",
        f"  Ids that match no patient: {table.unmatched:,}",
        *(f"  {note}" for note in source.notes()),
    ]
    return "\n".join(lines)
