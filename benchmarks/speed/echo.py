"""The least that a lasting round can cost: a bare gRPC echo, with one disk sync on each side."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

import grpc

HOST = "127.0.0.1"
OPTIONS = [("grpc.enable_http_proxy", 0)]


@contextmanager
def echo(peers: int) -> Iterator[Callable[[int, int], float]]:
    """Gives a function that times one exchange, of so many bytes out and so many back.

    It is with each of so many `peers` at once, and each is a process of its own. There is no TLS,
    no protobuf and no event loop.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((folder / "near.log").open("wb", buffering=0))
        streams = [stack.enter_context(_stream(folder / f"{at}.log")) for at in range(peers)]

        def exchange(out: int, back: int) -> float:
            request, began = back.to_bytes(4).ljust(out, b"x"), time.perf_counter()
            for outgoing, _ in streams:
                outgoing.put(request)
            _keep(log, b"".join([next(replies) for _, replies in streams]))
            return time.perf_counter() - began

        yield exchange


@contextmanager
def _stream(log: Path) -> Iterator[tuple[SimpleQueue[bytes | None], Iterator[bytes]]]:
    """The two directions of a stream to a new peer, which keeps this `log`."""
    command = [sys.executable, __file__, log]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far,
        grpc.insecure_channel(f"{HOST}:{int(far.stdout.readline())}", OPTIONS) as channel,
    ):
        outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        try:
            yield outgoing, channel.stream_stream("/Echo/Echo")(iter(outgoing.get, None))
        finally:
            outgoing.put(None)


def _keep(log: BinaryIO, data: bytes) -> bytes:
    log.write(data)
    os.fsync(log.fileno())
    return data


def _serve(path: Path) -> None:
    with path.open("wb", buffering=0) as log:
        method = grpc.stream_stream_rpc_method_handler(
            lambda requests, _: (_keep(log, b"x" * int.from_bytes(r[:4])) for r in requests)
        )
        handler = grpc.method_handlers_generic_handler("Echo", {"Echo": method})
        server = grpc.server(ThreadPoolExecutor(1), [handler])
        print(server.add_insecure_port(f"{HOST}:0"), flush=True)
        server.start()
        sys.stdin.read()
        server.stop(None).wait()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
