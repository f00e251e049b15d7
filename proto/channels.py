"""What the two ends of a connection agree on."""

import ipaddress
import sys
from contextlib import suppress

from causalrff.common.study.limits import MAX_SITES
from causalrff.proto.limits import FRAME_BYTES

PROTOCOL = "2"
PROTOCOL_KEY = "causalrff-protocol"
SITE_KEY = "causalrff-site-bin"
INSTANCE_KEY = "causalrff-instance"

# A ping queues behind a large message on a slow link, so a short wait would cut sound connections.
PING_SECONDS = 30.0
PING_WAIT_SECONDS = 60.0

# A site is a socket to the coordinator, and about six files to a process that simulates it.
_OPEN_FILES = 8 * MAX_SITES

Options = list[tuple[str, int | str]]


def _shared() -> Options:
    return [
        ("grpc.max_receive_message_length", FRAME_BYTES + 1024),
        ("grpc.keepalive_time_ms", int(1000 * PING_SECONDS)),
        ("grpc.keepalive_timeout_ms", int(1000 * PING_WAIT_SECONDS)),
        ("grpc.http2.ping_timeout_ms", int(1000 * PING_WAIT_SECONDS)),
        ("grpc.http2.max_pings_without_data", 0),
    ]


def server_options() -> Options:
    """gRPC's options at the coordinator."""
    return [
        *_shared(),
        ("grpc.so_reuseport", 0),  # or a second coordinator would silently share the port
        ("grpc.http2.min_ping_interval_without_data_ms", int(1000 * PING_SECONDS / 3)),
    ]


def client_options(proxy: str | None) -> Options:
    """gRPC's options at a member, which dials through `proxy`, or else directly."""
    return [
        *_shared(),
        # Each channel is then a connection of its own, with no backoff left from an earlier one.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
    ]


def allow_many_connections() -> None:
    """Raise this process's limit on open files, if it may. A shell gives 1,024, or 256 on macOS."""
    if sys.platform != "win32":  # which has no such limit on sockets
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with suppress(ValueError, OSError):  # a small study needs none of it
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_loopback(host: str) -> bool:
    """Whether the name or address `host` means this machine alone."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
