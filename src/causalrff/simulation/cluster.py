"""The pieces of a real federation on one machine: enrolment, folders and a coordinator."""

import asyncio
import json
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.policy import Policy
from causalrff.client.transport import identity
from causalrff.common.storage.durable import write_private
from causalrff.common.storage.keys import Role
from causalrff.server.pki.authority import Authority
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.serving import Serving, serving

HOST = "127.0.0.1"


def enrol(
    coordinator: CoordinatorFolder, authority: Authority, folder: Path, name: str, role: Role
) -> None:
    """The steps that people take with `coordinator invite`, `identity request` and so on."""
    request = identity.make_request(folder, coordinator.invite(name, role))
    _, certificate = coordinator.members.enrol(request.read_bytes(), authority)
    identity.install(folder, certificate)


def set_up_site(folder: Path, data: Path, mapping: Path | None, policy: Policy, mib: int) -> None:
    """A site that approves by itself, within `policy`."""
    site = SiteFolder.create(folder, data, mapping_template="")
    site.database.close()
    if mapping:
        write_private(site.mapping_file, mapping.read_bytes())
    rules = policy.model_dump(exclude_none=True) | {"approval": "automatic"}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in rules.items()]
    write_private(site.policy_file, "".join(lines).encode())
    write_private(site.settings_file, site.settings_file.read_bytes() + b"cache_mib = %d\n" % mib)


@contextmanager
def coordinator_thread(folder: CoordinatorFolder, port: int = 0) -> Iterator[Serving]:
    """Serve on loopback. A thread of its own also suits a caller that has an event loop."""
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
