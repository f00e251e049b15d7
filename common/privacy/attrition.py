"""Which counts of left-out patients a site may give in a second order of the criteria.

A census counts each patient under the first criterion, by name, that they fail. Counts in another
order, or by arm, are the other margin of the same table, and the two margins together could give
one of its small cells. In the graph whose edges are the cells and whose nodes are the margins'
counts, a sum of cells can be worked out just when it is a directed cut.
"""

import numpy as np
import scipy  # which loads its slow sparse only when that is used

from causalrff.common.privacy.cells import is_small
from causalrff.common.records import Array

NOTHING, TOTAL, BY_ARM = range(3)
_UNKNOWN = 0  # the one node that stands for every count that is not given


def allowed_detail(table: Array, min_cell: int) -> Array:
    """(steps,): `BY_ARM`, `TOTAL` or `NOTHING`, such that no small count follows.

    Args:
        table: (reasons, steps, arms): patients by their reason in the census, and by the step of
            the second order that leaves them out.
        min_cell: The least count that may be known.
    """
    reasons, steps, arms = table.shape
    reason, step, arm = np.nonzero(table)
    counts, sizes = table[reason, step, arm], table.sum(axis=(0, 2))
    tails = np.where(is_small(table.sum(axis=(1, 2)), min_cell)[reason], _UNKNOWN, 1 + reason)
    detail, nodes = np.full(steps, BY_ARM), 1 + reasons + steps * arms
    while True:
        heads = 1 + reasons + step * arms + arm * (detail[step] == BY_ARM)
        heads[detail[step] == NOTHING] = _UNKNOWN
        # Cells between the same two counts are only ever known together.
        joint = np.unique(tails * nodes + heads, return_inverse=True)[1]
        small = is_small(np.bincount(joint, counts)[joint], min_cell)
        # A cut through a large cell is no small count, so such an edge runs both ways.
        ends = np.append(tails, heads[~small]), np.append(heads, tails[~small])
        graph = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), (nodes, nodes))
        part = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
        cut, given = part[tails] != part[heads], detail[step] != NOTHING
        # If the cell's own step is already withheld, another must go to hide it.
        culprits = step[cut & given]
        if not len(culprits):
            culprits = step[np.isin(part[tails], part[tails[cut]]) & given]
        if not len(culprits):
            break
        detail[culprits[sizes[culprits].argmin()]] -= 1
    return detail
