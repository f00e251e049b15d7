"""The `causalrff` command."""

import atexit
import gc
import sys
from typing import NoReturn

from causalrff.cli.app import app
from causalrff.cli.output import standard_output
from causalrff.common.errors import InputError, RunError
from causalrff.common.names import printable


def main() -> None:
    """Run the command that `sys.argv` names. Exits with 2 for bad input, 1 for other failures."""
    atexit.register(gc.freeze)  # spares a last search of every library's objects for garbage
    try:
        with standard_output():
            app(prog_name="causalrff")
    except BrokenPipeError:
        sys.exit(1)  # the reader, such as `head`, has all that it wants
    except (FileExistsError, NotADirectoryError) as error:
        _fail(f"a file is in the way of {error.filename}. Choose another folder.", 2)
    except OSError as error:
        _fail(printable(f"{error.filename}: {error.strerror}.") if error.filename else error, 1)
    except InputError as error:
        _fail(error, 2)
    except RunError as error:
        _fail(error, 1)


def _fail(cause: object, status: int) -> NoReturn:
    print(f"error: {cause}", file=sys.stderr)
    sys.exit(status)
