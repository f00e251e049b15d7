"""How a daemon reads its file for a private study."""

from collections.abc import Iterable

from causalrff.common.data.faults import Fault
from causalrff.common.data.reader import Reader
from causalrff.common.storage.logs import log


class ForgivingReader(Reader):
    """A cell that cannot be read is missing, and only the site's log hears of it.

    Stopping would be an answer without noise: a plan could choose its eligibility and its levels
    so that the site stops just when one patient has one value.
    """

    def _stopping(self, faults: Iterable[Fault]) -> Iterable[Fault]:
        for fault in faults:
            if fault.count:
                log.warning(
                    "going on with a private study despite a fault; see `causalrff site check`",
                    extra={"detail": fault.text(self.table.place)},
                )
        return ()
