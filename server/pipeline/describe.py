"""Vote on which inputs may be shared, and pool their moments."""

import numpy as np

from causalrff.common.queries.cells import CellRequest
from causalrff.common.queries.describe import DESCRIBE, Basis, SharedInputs
from causalrff.common.queries.ranks import Layout
from causalrff.server.pipeline.across_sites import check_adjustable
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.votes import clear_cells


def describe(session: Session, census: Census, layout: Layout) -> Basis:
    """The basis of the `session`'s kernels, given its `census` and `layout`."""
    shared = SharedInputs(
        clear_cells(session, [CellRequest.on_inputs(layout, session.everybody)])[0]
    )
    check_adjustable(session.study, shared.clearance)
    counts, roster = census.tally.outcome[:2], census.roster
    # A lone site withholds all of these if one is small. The rate is then only a starting point.
    rate = (
        counts[1].sum() / counts.sum()
        if np.all(counts >= 0)
        else roster.min_cell / (roster.rows.sum() + roster.min_cell)
    )
    return Basis(shared, session.total(DESCRIBE, shared).value, np.array(rate))
