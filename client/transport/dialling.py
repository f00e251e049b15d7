"""Reaching the coordinator: the route, the credentials, and when to try again."""

import os
import time
import urllib.request
from urllib.parse import urlsplit

import grpc
from tenacity import wait_random_exponential

from causalrff.client.transport.identity import Identity
from causalrff.common.errors import InputError
from causalrff.proto import channels

LONGEST_PAUSE_SECONDS = 15.0


class Route:
    """The way to the coordinator of an `identity`.

    Without `proxy`, https_proxy and no_proxy count.
    """

    def __init__(self, identity: Identity, proxy: str | None) -> None:
        if identity.expires < time.time():
            raise InputError(f"{identity.expiry_warning}.")
        host = identity.membership.host
        if not (proxy or channels.is_loopback(host) or urllib.request.proxy_bypass(host)):
            proxy = urllib.request.getproxies().get("https")
        self.identity = identity
        self.address = identity.membership.address
        self.proxy = _checked(proxy) if proxy else None
        if self.proxy:
            # gRPC would let no_proxy overrule even a proxy that it is given. It reads this
            # variable in that one's place, and no host is in the reserved domain.
            os.environ["no_grpc_proxy"] = "none.invalid"  # noqa: SIM112
        self.options = channels.client_options(self.proxy)
        self.metadata = ((channels.PROTOCOL_KEY, channels.PROTOCOL),)
        pair = identity.file.read_bytes()
        authority = identity.membership.authority.encode()
        self.credentials = grpc.ssl_channel_credentials(authority, pair, pair)


def _checked(proxy: str) -> str:
    try:
        parts = urlsplit(proxy)
        if parts.scheme == "http" and parts.hostname and parts.port:
            return f"http://{parts.netloc}"
    except ValueError:
        pass
    # The address is not quoted, since it may hold a password.
    raise InputError("the proxy's address must have the form http://[user:password@]host:port.")


def backoff() -> wait_random_exponential:
    """Pauses that double, with jitter so that sites do not all return at once."""
    return wait_random_exponential(multiplier=0.2, max=LONGEST_PAUSE_SECONDS)
