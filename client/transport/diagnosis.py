"""Why a connection failed. gRPC often says only "Socket closed", so the steps are retraced."""

import base64
import http.client
import socket
import ssl
from urllib.parse import unquote, urlsplit

import grpc

from causalrff.client.transport.dialling import Route
from causalrff.common.names import printable

_TIMEOUT_SECONDS = 5.0
# OpenSSL's X509_V_ERR numbers.
_NOT_YET_VALID, _EXPIRED, _WRONG_HOST, _WRONG_ADDRESS = 9, 10, 62, 64

BARRED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
"""Refusals of the identity itself, which only a new one can mend."""

FINAL = (
    *BARRED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.ALREADY_EXISTS,
)
"""Refusals that trying again cannot mend until somebody acts."""


class _Fault(Exception):
    pass


def explain(route: Route, code: grpc.StatusCode, details: str | None) -> str:
    """Why a call by `route` ended with this `code` and these `details`.

    It may take some seconds.
    """
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return f"version mismatch: {route.address} does not speak this release's protocol."
    if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        return printable(details or code.name)
    try:
        with _connect(route) as connection:
            _shake_hands(route, connection)
    except _Fault as fault:
        return _with_details(str(fault), details)
    return lost(route, details)


def lost(route: Route, details: str | None) -> str:
    """The words for a connection by `route` that worked and then broke, with gRPC's `details`."""
    return _with_details(f"the connection to {route.address} was lost.", details)


def _with_details(cause: str, details: str | None) -> str:
    return printable(f"{cause} (gRPC: {details})" if details else cause)


def _connect(route: Route) -> socket.socket:
    host, port = route.identity.membership.host, route.identity.membership.port
    if route.proxy:
        return _tunnel(route.proxy, host, port)
    try:
        return socket.create_connection((host, port), _TIMEOUT_SECONDS)
    except socket.gaierror:
        raise _Fault(f"the host name {host} is unknown here. Check DNS, or use a proxy.") from None
    except OSError as error:
        raise _Fault(
            f"cannot reach {route.address} ({error.strerror or error}). Check that the "
            "coordinator is running, that a firewall lets you out, and whether you need a proxy."
        ) from None


def _tunnel(proxy: str, host: str, port: int) -> socket.socket:
    parts, headers = urlsplit(proxy), {}
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    connection = http.client.HTTPConnection(str(parts.hostname), parts.port, _TIMEOUT_SECONDS)
    connection.set_tunnel(host, port, headers)
    try:
        connection.connect()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        raise _Fault(
            f"the proxy {parts.hostname}:{parts.port} gave no tunnel to "
            f"{host}:{port} ({error}). It must allow CONNECT to that port."
        ) from None
    return connection.sock


def _shake_hands(route: Route, connection: socket.socket) -> None:
    membership = route.identity.membership
    context = ssl.create_default_context(cadata=membership.authority)
    context.load_cert_chain(route.identity.file)
    context.set_alpn_protocols(["h2"])
    try:
        with context.wrap_socket(connection, server_hostname=membership.host) as secured:
            # Under TLS 1.3 a server judges our certificate after we think the handshake done.
            accepted = bool(secured.recv(1))
    except ssl.SSLCertVerificationError as error:
        raise _Fault(_distrust(error.verify_code, route)) from None
    except TimeoutError:
        raise _Fault(f"{route.address} accepts connections, but does not answer.") from None
    except OSError:
        accepted = False
    if not accepted:
        raise _Fault(
            f"{route.address} hung up during TLS. Either it is restarting, or it is no "
            "coordinator, or by its clock our certificate is expired or of an unknown authority."
        )


def _distrust(code: int, route: Route) -> str:
    if code in (_WRONG_HOST, _WRONG_ADDRESS):
        return (
            f"wrong host name: the coordinator's certificate is not for "
            f"{route.identity.membership.host}. Ask the operator which name to use."
        )
    if code == _EXPIRED:
        return "the coordinator's certificate has expired. Its operator must renew it."
    if code == _NOT_YET_VALID:
        return "the coordinator's certificate is not valid yet. Check this machine's clock."
    return (
        f"unknown authority: {route.address} shows a certificate that is not from the authority "
        "in your invite. It is another coordinator, or a proxy is inspecting TLS."
    )
