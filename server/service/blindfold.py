"""Where a blinded run waits for its analyst. All that it decides on outlasts a restart."""

import threading
from collections.abc import Callable
from datetime import datetime

from causalrff.common.results.blinding import Blinding, Diagnostics
from causalrff.server.pipeline.blinding import now
from causalrff.server.service.run_store import DIAGNOSTICS, UNBLINDED, RunStore

_LOOK_SECONDS = 0.2  # how soon a waiting run notices that it was cancelled, or lost a site


class Blindfold:
    """That of the `run` with this id and the `plan` with this hash, kept in `store`.

    `check` raises whatever has stopped the run.
    """

    def __init__(self, run: str, plan: str, store: RunStore, check: Callable[[], None]) -> None:
        self._run, self._plan, self._store, self._check = run, plan, store, check
        self._diagnosed = store.settled(run, DIAGNOSTICS) is not None
        self._lifted = threading.Event()
        if store.settled(run, UNBLINDED):
            self._lifted.set()

    @property
    def diagnosed(self) -> bool:
        """Whether the run has reached its diagnostics."""
        return self._diagnosed

    @property
    def holds(self) -> bool:
        """Whether the run is waiting to be unblinded."""
        return self._diagnosed and not self._lifted.is_set()

    def lift(self) -> None:
        """Let the run go on."""
        self._store.settle(self._plan, UNBLINDED, f"{self._run} {now().isoformat()}")
        self._store.settle(self._run, UNBLINDED, now().isoformat())
        self._lifted.set()

    def wait(self) -> None:
        """Block the run's thread while the blindfold `holds`. This has no deadline."""
        while self.holds:
            self._check()
            self._lifted.wait(_LOOK_SECONDS)

    def unblind(self, found: Diagnostics) -> Blinding:
        """Store the diagnostics that the run has `found`, and wait until they have been weighed."""
        first = self._store.settle(self._run, DIAGNOSTICS, found.model_dump_json())
        self._diagnosed = True
        self.wait()
        run, when = str(self._store.settled(self._plan, UNBLINDED)).split()
        return Blinding(
            diagnostics=Diagnostics.model_validate_json(first),
            unblinded=datetime.fromisoformat(str(self._store.settled(self._run, UNBLINDED))),
            unblinded_before=None if run == self._run else datetime.fromisoformat(when),
        )
