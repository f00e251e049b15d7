"""Telling each site how a run ended, until it says that it has heard."""

import asyncio
from contextlib import suppress
from functools import lru_cache

from causalrff.common.results.model import Model
from causalrff.common.storage.logs import log
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.links import Link
from causalrff.server.service.run_store import RunStore

_AT_ONCE = 4  # each message holds a model, so a thousand sites are not sent theirs together
_TURN_SECONDS = 10.0


class Endings:
    """Tells sites of the endings in `store`."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()
        self._findings = lru_cache(maxsize=1)(self._load)

    def tell(self, link: Link) -> None:
        """Send by `link` each ending that its site has not acknowledged."""
        for run in self._store.untold(link.site):
            if run not in link.told:
                link.told.add(run)
                task = asyncio.create_task(self._send(link, run))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def acknowledge(self, link: Link, run: str) -> None:
        """Note that the site of `link` has kept the ending of this `run`."""
        if run in link.told:
            with suppress(OSError):  # then the site hears it again, which does no harm
                await asyncio.to_thread(self._store.told, link.site, run)
                link.told.discard(run)

    async def _send(self, link: Link, run: str) -> None:
        async with self._turns:
            if link.verdict.done():
                return
            try:
                link.send(await asyncio.to_thread(self._message, link.site, run))
            except Exception:
                log.exception("cannot send a run's end", extra={"run": run, "site": link.site})
            with suppress(TimeoutError):
                async with asyncio.timeout(_TURN_SECONDS):
                    await link.outbox.join()

    def _message(self, site: str, run: str) -> bytes:
        message = wire.ToSite(run=run, ending=wire.Ending(state=self._store.status(run).state))
        if (found := self._findings(run)) and site in found[1].sites:
            results, model = found
            message.ending.findings.results = results
            message.ending.findings.model = model.for_site(site).to_bytes()
        return message.SerializeToString()

    def _load(self, run: str) -> tuple[bytes, Model] | None:
        findings = self._store.findings(run)
        return (findings.results, Model.from_bytes(findings.model, run)) if findings else None
