"""Site processes that remember their arithmetic, so that a repeated study's rounds have none.

All else is real in every run: the checks, consent, the audit log, the masks and TLS.
"""

from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from causalrff.common.queries.fit import FIT
from causalrff.common.queries.tune import TUNE
from causalrff.simulation import site_process


def _remember(query: Any) -> None:
    compute, replies, turns = query.compute, {}, WeakKeyDictionary()

    def remembered(rows: Any, request: Any) -> Any:
        # By turn, since a request's digest covers receipts that differ in every run.
        if (asked := (rows.site, next(turns.setdefault(rows, count())))) not in replies:
            replies[asked] = compute(rows, request)
        return replies[asked]

    query.compute = remembered


_remember(TUNE)
_remember(FIT)

if __name__ == "__main__":
    site_process.main()
