import json
import subprocess
import sys
from datetime import datetime

PROGRAM = """
from causalrff.common.storage.logs import log, log_to_stderr
log_to_stderr()
try:
    raise OSError("two\\nlines")
except OSError as error:
    log.exception("it broke", extra={"site": "Zürich", "cause": error})
"""


def test_an_event_is_one_line_of_json_with_the_documented_fields():
    logged = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    (line,) = map(json.loads, logged.stderr.splitlines())
    assert datetime.fromisoformat(line.pop("time")).utcoffset().total_seconds() == 0
    assert line.pop("traceback").startswith("Traceback")
    assert line == {"level": "error", "event": "it broke", "site": "Zürich", "cause": "two\nlines"}
