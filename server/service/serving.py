"""The coordinator as a service: its port, its health checks, and its start and stop."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from prometheus_client import start_http_server
from threadpoolctl import threadpool_limits

from causalrff.common.errors import InputError, RunError
from causalrff.common.storage import keys
from causalrff.common.storage.durable import sole_use
from causalrff.common.storage.logs import log
from causalrff.proto.channels import allow_many_connections, server_options
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc
from causalrff.server.service.access import Access, Call
from causalrff.server.service.coordinator import Coordinator
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.metrics import Metrics
from causalrff.server.service.site_service import SiteService
from causalrff.server.service.study_service import StudyService
from causalrff.server.service.watchdog import keep_watch


@dataclass(frozen=True)
class Serving:
    """A running coordinator, and the port on which it listens."""

    coordinator: Coordinator
    port: int


class _Health(health.aio.HealthServicer):
    def __init__(self, access: Access) -> None:
        super().__init__()
        self._access = access

    async def Check(self, request: health_pb2.HealthCheckRequest, call: Call) -> Any:
        async with self._access.caller(call, None):
            return await super().Check(request, call)

    async def Watch(self, request: health_pb2.HealthCheckRequest, call: Call) -> None:
        async with self._access.caller(call, None):
            await super().Watch(request, call)


@asynccontextmanager
async def serving(folder: CoordinatorFolder, host: str, port: int) -> AsyncIterator[Serving]:
    """Serve from `folder` at `host` and `port` until the block ends.

    Open runs are then suspended, and resume at the next start.
    """
    busy = f"another coordinator is already serving from {folder.path}."
    with sole_use(folder.lock_file, busy), threadpool_limits(1):
        folder.status_file.unlink(missing_ok=True)
        allow_many_connections()
        coordinator = Coordinator(folder)
        access = Access(folder.members, coordinator.metrics, coordinator.mismatched)
        checks = _Health(access)
        server = grpc.aio.server(options=server_options())
        rpc.add_SitesServicer_to_server(SiteService(coordinator, access), server)  # type: ignore[no-untyped-call]
        rpc.add_StudiesServicer_to_server(StudyService(coordinator, access), server)  # type: ignore[no-untyped-call]
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        port = _listen(server, folder, keys.join_address(host, port))
        address = keys.join_address(host, port)
        coordinator.resume()
        await server.start()
        watch = asyncio.create_task(keep_watch(coordinator, address))
        log.info("serving", extra={"address": address})
        try:
            yield Serving(coordinator, port)
        finally:
            watch.cancel()
            await checks.enter_graceful_shutdown()
            await coordinator.suspend()
            await server.stop(grace=1)
            log.info("stopped")


def _listen(server: grpc.aio.Server, folder: CoordinatorFolder, address: str) -> int:
    authority = folder.authority_file.read_bytes()
    loaded = folder.identity_file.read_bytes()

    def current() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(loaded, loaded)], authority)

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """Asked at each handshake, so that renewing needs no restart, and a failure no repeat."""
        nonlocal loaded
        try:
            if (found := keys.read_small(folder.identity_file)) == loaded:
                return None
            keys.read_key(folder.identity_file), keys.read_certificate(folder.identity_file)
        except InputError as error:
            log.error("cannot load the renewed certificate", extra={"cause": error})
            return None
        loaded = found
        return current()

    credentials = grpc.dynamic_ssl_server_credentials(
        current(),
        renewed,  # type: ignore[arg-type]  # None, for no change, is documented
        require_client_authentication=True,
    )
    try:
        return server.add_secure_port(address, credentials)
    except RuntimeError:
        raise RunError(
            f"cannot listen on {address}: the port is taken, or the address is not this "
            "machine's. Stop what holds it, or choose another with --listen."
        ) from None


@contextmanager
def exposing(metrics: Metrics, host: str, port: int) -> Iterator[None]:
    """Serve `metrics` at `host` and `port`. Studies matter more, so a taken port is only logged."""
    address = keys.join_address(host, port)
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        log.error("cannot serve metrics", extra={"address": address, "cause": error})
        yield
        return
    log.info("serving metrics", extra={"address": keys.join_address(host, server.server_port)})
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
