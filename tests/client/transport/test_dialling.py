import base64

import pytest

from benchmarks.speed.relay import Relay
from causalrff.common.errors import RunError
from tests.server.service import tiny


class HttpProxy(Relay):
    """Whatever it is asked for, it tunnels only to the port given to `to`."""

    async def admit(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        allowed = head.startswith(b"CONNECT 127.0.0.1:") and base64.b64encode(b"me:sesame") in head
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if allowed else b"HTTP/1.1 407 Log in\r\n\r\n")
        return allowed


def test_a_site_works_through_an_http_proxy_and_names_one_that_refuses(
    network, logged, monkeypatch
):
    for variable in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(variable, "127.0.0.1")  # which an explicit proxy overrules
    with HttpProxy() as proxy:
        address = f"127.0.0.1:{proxy.to(network.port)}"
        network.start("a", proxy=f"http://me:wrong-password@{address}")
        tiny.until(lambda: logged(f"the proxy {address} gave no tunnel") and logged("407"))
        assert not logged("wrong-password")
        network.stop("a")
        network.approve("a", "b")
        network.start("a", proxy=f"http://me:sesame@{address}")
        network.start("b")
        network.assert_finishes(network.submit())
        assert proxy.bytes_up > sum(len(entry.reply) for entry in network.entries("a", "replied"))


def test_the_diagnosis_keeps_what_grpc_said(network):
    network.stop_coordinator()
    with pytest.raises(RunError, match=r"cannot reach .*\(gRPC: .*[Cc]onnect"):
        network.analyst.runs()
