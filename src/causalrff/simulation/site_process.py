"""The site processes of a loopback federation, for as long as their parent holds this one's input.

That input is one line of JSON: for each process, the folders of its daemons. When any process
ends they all do, and the output is that one's position and exit status.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from causalrff.client.site.daemon import Daemon
from causalrff.client.site.folder import SiteFolder
from causalrff.proto.channels import allow_many_connections

# Forking saves each site most of a second of imports. It is safe only while this process has one
# thread, so it must neither start gRPC nor import polars. macOS's libraries never allow it.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def _after(event: Callable[[], object], action: Callable[[], object]) -> None:
    threading.Thread(target=lambda: (event(), action()), daemon=True).start()


def _serve(folders: list[str]) -> None:
    async def daemons() -> None:
        each = [Daemon(SiteFolder(Path(folder)), save=None, proxy=None) for folder in folders]
        await asyncio.gather(*(daemon.run() for daemon in each))

    parent = multiprocessing.parent_process()
    assert parent
    _after(parent.join, lambda: os._exit(0))
    asyncio.run(daemons())


def main() -> None:
    """Start the processes that standard input names, and end them all when one ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    if not (line := sys.stdin.readline()):
        return
    allow_many_connections()
    multiprocessing.set_start_method(_START_METHOD)
    processes = [multiprocessing.Process(target=_serve, args=(s,)) for s in json.loads(line)]
    gc.freeze()  # or each process would copy every page that its collector visits
    for process in processes:
        process.start()
    _after(sys.stdin.read, processes[0].kill)
    ended = wait([process.sentinel for process in processes])
    first = next(at for at, process in enumerate(processes) if process.sentinel in ended)
    processes[first].join()
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
    with suppress(BrokenPipeError):
        print(first, processes[first].exitcode, flush=True)
    os._exit(0)  # unloading the libraries would only keep the parent waiting


if __name__ == "__main__":
    main()
