"""The coordinator's regular chores: cutting barred streams, and publishing its state."""

import asyncio
import time
from contextlib import suppress

import grpc

from causalrff.common.errors import InputError
from causalrff.common.storage import keys
from causalrff.common.storage.durable import write_private
from causalrff.common.storage.logs import log
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.access import barred_words
from causalrff.server.service.coordinator import Coordinator
from causalrff.server.service.snapshot import Snapshot

_TICK_SECONDS = 0.5


async def keep_watch(coordinator: Coordinator, address: str) -> None:
    """Do the chores of the `coordinator` that serves at `address`, until cancelled."""
    folder = coordinator.folder
    published, warned = None, 0.0
    while True:
        with suppress(OSError, InputError):  # a full disk must not end the watch
            _cut_barred(coordinator)
            coordinator.drop_cancelled()
            statuses = [coordinator.status(run) for run in coordinator.runs]
            _update_gauges(coordinator, statuses)
            if time.time() > warned + keys.DAY:
                warned = time.time()
                for warning in folder.expiry_warnings():
                    log.warning(warning)
            snapshot = Snapshot.of(address, sorted(coordinator.links), statuses)
            if snapshot != published:
                text = snapshot.model_dump_json().encode()
                await asyncio.to_thread(write_private, folder.status_file, text)
                published = snapshot
        await asyncio.sleep(_TICK_SECONDS)


def _cut_barred(coordinator: Coordinator) -> None:
    barred = coordinator.folder.members.barred()
    for link in coordinator.links.values():
        if member := barred.get(link.member.fingerprint):
            link.cut(grpc.StatusCode.UNAUTHENTICATED, barred_words(member))


def _update_gauges(coordinator: Coordinator, statuses: list[wire.RunStatus]) -> None:
    metrics, folder = coordinator.metrics, coordinator.folder
    metrics.sites_connected.set(len(coordinator.links))
    for state in (wire.WAITING, wire.RUNNING, wire.BLINDED):
        label = wire.State.Name(state).lower()
        metrics.runs_open.labels(label).set(sum(status.state == state for status in statuses))
    own = keys.expiry(keys.read_certificate(folder.identity_file))
    metrics.expiry.labels("coordinator", folder.settings.host).set(own)
    for name, member in folder.members.current().items():
        if member.revoked:
            metrics.expiry.remove(member.role, name)
        else:
            metrics.expiry.labels(member.role, name).set(member.expires)
