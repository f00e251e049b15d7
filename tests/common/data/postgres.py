"""A PostgreSQL server that lives for the tests, on a socket of its own and no port."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.server.service.tiny import until

PASSWORD = "pl@nted/secret"


@contextmanager
def postgres_server():
    """Gives its URI, which holds the password."""
    debian = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if not (initdb := shutil.which("initdb") or shutil.which("initdb", path=debian)):
        pytest.skip("PostgreSQL is not installed")
    programs = Path(initdb).resolve().parent
    # It refuses to run as root, and no other user can enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="causalrff-pg-") as folder:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        options = {"cwd": folder, "user": user, "stdout": subprocess.DEVNULL}
        words = "-D data -U steward --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        subprocess.run([programs / "initdb", *words.split()], check=True, **options)
        words = [programs / "postgres", "-D", "data", "-k", folder, "-h", "", "-p", "5432", "-F"]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL, **options) as server:
            try:
                ready = [programs / "pg_isready", "-q", "-h", folder, "-p", "5432"]
                until(lambda: subprocess.run(ready, check=False).returncode == 0)
                password = quote(PASSWORD, safe="")
                yield f"postgresql://steward:{password}@/postgres?host={folder}&port=5432"
            finally:
                server.send_signal(signal.SIGINT)
