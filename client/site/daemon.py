"""A site's daemon: it dials out, and dials again whenever the connection is lost."""

import asyncio
import secrets
import time

import grpc
from tenacity import AsyncRetrying, retry_if_not_result
from threadpoolctl import threadpool_limits

from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.policy import read_policy
from causalrff.client.site.stream import Stream
from causalrff.client.site.workers import SaveResult, Workers
from causalrff.client.transport.diagnosis import BARRED, FINAL, explain, lost
from causalrff.client.transport.dialling import Route, backoff
from causalrff.client.transport.identity import Identity
from causalrff.common.errors import InputError, MalformedError, RunError
from causalrff.common.storage.durable import sole_use
from causalrff.common.storage.keys import DAY
from causalrff.common.storage.logs import log
from causalrff.proto.channels import INSTANCE_KEY, SITE_KEY
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc

_SOUND_SECONDS = 5.0  # a connection that lasted this long starts the backoff anew


class Daemon:
    """The daemon of the site in `folder`, dialling through `proxy` if one is given.

    `save` writes a finished run's results. Without it they are not kept at the site.
    """

    def __init__(self, folder: SiteFolder, save: SaveResult | None, proxy: str | None) -> None:
        read_policy(folder.policy_file)
        self._folder = folder
        self._proxy = proxy
        self._site = Workers(folder, self._identity().name, save)
        self._instance = secrets.token_hex(8)
        self._logged = ""

    async def run(self) -> None:
        """Serve until cancelled, or until the coordinator turns the site away.

        That raises `InputError` if the site needs a new identity, and `RunError` otherwise.
        """
        busy = f"another daemon is already running from {self._folder.path}. Stop one of the two."
        # Threads change how sums round. The limit is never lifted, since a reply that is being
        # computed when the daemon stops is still recorded, and is sent after the restart.
        threadpool_limits(1)
        with sole_use(self._folder.path / "run.lock", busy):
            reminder = asyncio.create_task(self._warn_of_expiry())
            try:
                await self._keep_connected()
            finally:
                reminder.cancel()

    async def _keep_connected(self) -> None:
        while True:
            await AsyncRetrying(retry=retry_if_not_result(bool), wait=backoff())(self._dial)

    async def _dial(self) -> bool:
        """Connect once, and log why that ended. Gives whether the connection had been sound."""
        # Read anew each time, so that a renewed certificate needs no restart.
        route, began = Route(self._identity(), self._proxy), time.monotonic()
        admitted, code, details = await self._connect(route)
        if admitted and code is grpc.StatusCode.UNAVAILABLE:
            cause = lost(route, details)
        else:
            cause = await asyncio.to_thread(explain, route, code, details)
        if code in FINAL and self._identity().certificate == route.identity.certificate:
            raise (InputError if code in BARRED else RunError)(cause)
        if admitted or cause != self._logged:
            log.warning("not connected", extra={"site": self._site.name, "cause": cause})
        self._logged = cause
        return admitted and time.monotonic() > began + _SOUND_SECONDS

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
