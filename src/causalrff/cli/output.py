"""Standard output that takes any script, and names itself when it cannot be written."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

from causalrff.common.errors import writing

NAME = "standard output"


class _NamedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with writing(NAME):
            return self._stream.write(text)

    def flush(self) -> None:
        with writing(NAME):
            self._stream.flush()


@contextmanager
def standard_output() -> Iterator[None]:
    """All that the block prints is written by its end, or an `OSError` says why not."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):  # a service may be started without one
        yield
        return
    # Names and labels are in any script, and a terminal may not be.
    stream.reconfigure(errors="backslashreplace")
    named: Any = _NamedStream(stream)
    try:
        with redirect_stdout(named):
            yield
    finally:
        try:
            named.flush()
        except OSError:
            # Otherwise Python tries again as it exits, and prints the exception.
            with suppress(OSError):
                stream.close()
            raise
