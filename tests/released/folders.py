"""The folders that release 0.1.0 wrote, ready to run."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

RELEASED = Path(__file__).parent / "format1"
FACTS = json.loads((RELEASED / "facts.json").read_text())
FINISHED, UNFINISHED = FACTS["runs"]["finished"], FACTS["runs"]["unfinished"]
SITES = ["north", "south"]


def copy_federation(folder):
    """A copy of the folders on a free port, with the modes that git does not keep."""
    root = folder / "federation"
    shutil.copytree(RELEASED / "data", folder / "data")
    shutil.copytree(RELEASED / "federation", root)
    for path in root.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for member in ("lead", *SITES):
        path = root / member / "identity.json"
        written = json.loads(path.read_text())
        path.write_text(json.dumps(written | {"port": port}))
    settings = root / "hub/coordinator.toml"
    settings.write_text(settings.read_text().replace(str(written["port"]), str(port)))
    return root


@contextmanager
def running(*words):
    with subprocess.Popen([sys.executable, "-m", "causalrff", *map(str, words)]) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(root):
    with running("coordinator", "serve", root / "hub", "--metrics", "127.0.0.1:0") as process:
        status = [sys.executable, "-m", "causalrff", "coordinator", "status", root / "hub"]
        while b"serving on" not in subprocess.check_output(status):
            assert process.poll() is None
            time.sleep(0.1)
        yield
