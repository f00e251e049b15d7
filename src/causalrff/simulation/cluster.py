"""The pieces of a real federation on one machine: enrolment, folders and a coordinator."""

import asyncio
import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.policy import Policy
from causalrff.client.transport import identity
from causalrff.common.queries.rows import DEFAULT_CACHE_BYTES
from causalrff.common.storage.durable import write_private
from causalrff.common.storage.keys import Role
from causalrff.server.pki.authority import Authority
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.serving import Serving, serving

HOST = "127.0.0.1"


def enrol(
    coordinator: CoordinatorFolder, authority: Authority, folder: Path, name: str, role: Role
) -> None:
    """Make `folder` that of a member of `coordinator`, with this `name` and `role`.

    These are the steps that people take with `coordinator invite`, `identity request` and so on.
    `authority` signs the certificate.
    """
    request = identity.make_request(folder, coordinator.invite(name, role))
    _, certificate = coordinator.members.enrol(request.read_bytes(), authority)
    identity.install(folder, certificate)


def set_up_site(
    folder: Path,
    data: Path,
    mapping: Path | None,
    policy: Policy,
    cache_mib: int,
    codes: Path | None = None,
) -> None:
    """Make `folder` that of a site which approves by itself any plan within `policy`.

    It reads the file `data` and any `codes` through `mapping`, and keeps up to `cache_mib` MiB of
    features.
    """
    site = SiteFolder.create(folder, data, mapping_template="", codes=codes)
    site.database.close()
    if mapping:
        write_private(site.mapping_file, mapping.read_bytes())
    rules = policy.model_dump(exclude_none=True) | {"approval": "automatic"}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in rules.items()]
    write_private(site.policy_file, "".join(lines).encode())
    settings = site.settings_file.read_text("utf-8")
    # The sites share this machine, so each has that share of its cores which it has of the cache.
    threads = max(round((os.cpu_count() or 1) * (cache_mib << 20) / DEFAULT_CACHE_BYTES), 1)
    settings += f"cache_mib = {cache_mib}\nthreads = {threads}\n"
    write_private(site.settings_file, settings.encode())


@contextmanager
def coordinator_thread(folder: CoordinatorFolder, port: int = 0) -> Iterator[Serving]:
    """Serve the coordinator of `folder` on loopback, at `port`, or at any free one if that is 0.

    It has a thread of its own, so the caller may have an event loop too.
    """
    started: Future[Serving] = Future()
    leave: Future[None] = Future()

    async def serve() -> None:
        try:
            async with serving(folder, HOST, port) as service:
                started.set_result(service)
                await asyncio.wrap_future(leave)
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        leave.set_result(None)
        thread.join()
