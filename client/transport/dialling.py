"""Reaching the coordinator: the route, the credentials, and when to try again."""

import random
import time
import urllib.request
from urllib.parse import urlsplit

import grpc

from causalrff.client.transport.identity import Identity
from causalrff.common.errors import InputError, RunError
from causalrff.proto import channels

LONGEST_PAUSE_SECONDS = 15.0


class Route:
    """The way to one coordinator. Without `proxy`, the usual https_proxy and no_proxy count."""

    def __init__(self, identity: Identity, proxy: str | None) -> None:
        if identity.expires < time.time():
            raise RunError(f"{identity.expiry_warning}.")
        host = identity.membership.host
        if not (proxy or channels.is_loopback(host) or urllib.request.proxy_bypass(host)):
            proxy = urllib.request.getproxies().get("https")
        self.identity = identity
        self.address = identity.membership.address
        self.proxy = _checked(proxy) if proxy else None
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


class Backoff:
    """Pauses that double, with jitter so that sites do not all return at once."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pause = 0.1

    def next(self) -> float:
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        return self._pause * random.uniform(0.5, 1.0)
