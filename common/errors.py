"""The failures that a user is told about in words, never with a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike


class InputError(Exception):
    """A fault in the user's input. The message says what, where and how to mend it."""


class RunError(Exception):
    """A failure that is not the input's fault, such as a lost connection."""


class SiteError(RunError):
    """A site's reply, refusal or absence ended a study."""

    def __init__(self, site: str, cause: str) -> None:
        super().__init__(f"site {site!r}: {cause}")
        self.site = site


class MalformedError(Exception):
    """Arrays from outside are not what the plan allows. The message quotes none of their values."""


@contextmanager
def writing(path: PathLike[str] | str) -> Iterator[None]:
    """Make any `OSError` of the block name `path`.

    Left alone, a full disk names no file, and other errors name a draft that the user never saw.
    """
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
