"""The logs of the two services: one JSON object a line."""

import logging
import sys
from datetime import UTC, datetime

from pythonjsonlogger.json import JsonFormatter

log = logging.getLogger("causalrff.service")
# A simulation runs the services too, and its user is told of failures in other ways.
log.addHandler(logging.NullHandler())


def _public_fields(record: logging.LogRecord) -> bool:
    record.time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    record.level = record.levelname.lower()
    return True


def log_to_stderr() -> None:
    """Send the services' log to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(_public_fields)
    names = {"message": "event", "exc_info": "traceback"}
    handler.setFormatter(
        JsonFormatter("%(time)s %(level)s %(message)s", rename_fields=names, json_default=str)
    )
    logging.getLogger().addHandler(handler)
    log.setLevel(logging.INFO)


def moment(seconds: float) -> str:
    """A time in `seconds` since the epoch, as people read it."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")
