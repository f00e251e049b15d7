"""Running a service in the foreground until it is told to stop."""

import asyncio
import os
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from threadpoolctl import threadpool_limits

from causalrff.common.storage.logs import log_to_stderr


def run_service(service: Coroutine[Any, Any, None]) -> None:
    """Run `service` until Ctrl-C or SIGTERM cancels it, which lets it shut down cleanly."""

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(service)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: loop.call_soon_threadsafe(task.cancel))
        with suppress(asyncio.CancelledError):
            await task

    os.umask(0o077)
    threadpool_limits(1)  # for good, since a run's thread can outlast the service by a moment
    log_to_stderr()
    asyncio.run(main())
