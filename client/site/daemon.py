"""A site's daemon: it dials out, and dials again whenever the connection is lost."""

import asyncio
import secrets
import time

import grpc
from threadpoolctl import threadpool_limits

from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.policy import read_policy
from causalrff.client.site.stream import Stream
from causalrff.client.site.workers import SaveResult, Site
from causalrff.client.transport.diagnosis import FINAL, explain
from causalrff.client.transport.dialling import Backoff, Route
from causalrff.client.transport.identity import Identity
from causalrff.common.errors import MalformedError, RunError
from causalrff.common.storage.durable import sole_use
from causalrff.common.storage.keys import DAY
from causalrff.common.storage.logs import log
from causalrff.proto.channels import INSTANCE_KEY, SITE_KEY
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc

_SOUND_SECONDS = 5.0  # a connection that lasted this long starts the backoff anew


class Daemon:
    """With no `save`, the results of a run are not kept at the site."""

    def __init__(self, folder: SiteFolder, save: SaveResult | None, proxy: str | None) -> None:
        read_policy(folder.policy_file)
        self._folder = folder
        self._proxy = proxy
        self._site = Site(folder, self._identity().name, save)
        self._instance = secrets.token_hex(8)

    async def run(self) -> None:
        """Until cancelled. Raises `RunError` if the coordinator turns the site away for good."""
        busy = f"another daemon is already running from {self._folder.path}. Stop one of the two."
        with sole_use(self._folder.path / "run.lock", busy), threadpool_limits(1):
            reminder = asyncio.create_task(self._warn_of_expiry())
            try:
                await self._keep_connected()
            finally:
                reminder.cancel()

    async def _keep_connected(self) -> None:
        backoff, told = Backoff(), ""
        while True:
            # Read anew each time, so that a renewed certificate needs no restart.
            route, began = Route(self._identity(), self._proxy), time.monotonic()
            admitted, code, details = await self._connect(route)
            if admitted and code is grpc.StatusCode.UNAVAILABLE:
                cause = f"the connection to {route.address} was lost."
            else:
                cause = await asyncio.to_thread(explain, route, code, details)
            if code in FINAL and self._identity().expires == route.identity.expires:
                raise RunError(cause)
            if admitted or cause != told:
                log.warning("not connected", extra={"site": self._site.name, "cause": cause})
            told = cause
            if admitted and time.monotonic() > began + _SOUND_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.next())

    async def _connect(self, route: Route) -> tuple[bool, grpc.StatusCode, str | None]:
        """Hold one stream to its end. Gives whether the site was admitted, and how it ended."""
        claims = (SITE_KEY, self._site.name.encode()), (INSTANCE_KEY, self._instance)
        async with grpc.aio.secure_channel(route.address, route.credentials, route.options) as line:
            service = rpc.SitesStub(line)  # type: ignore[no-untyped-call]
            stream = Stream(self._site, service.Connect(metadata=(*route.metadata, *claims)))
            try:
                await stream.converse()
            except grpc.aio.AioRpcError as error:
                return stream.admitted, error.code(), error.details()
            except MalformedError as fault:
                cause = f"the coordinator sent something malformed: {fault}."
                return stream.admitted, grpc.StatusCode.INTERNAL, cause
            except TimeoutError:
                pass
        return stream.admitted, grpc.StatusCode.UNAVAILABLE, None

    async def _warn_of_expiry(self) -> None:
        while True:
            if warning := self._identity().expiry_warning:
                log.warning(warning)
            await asyncio.sleep(DAY)

    def _identity(self) -> Identity:
        return Identity(self._folder.path, "site")
