import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from causalrff.common.errors import RunError
from causalrff.common.storage.durable import sole_use
from tests.server.service.tutorial import ROOT

# What SQLite's release notes add to the language after 3.26.
NEWER_SQL = re.compile(
    r"\b(RETURNING|STRICT|MATERIALIZED|GENERATED|NULLS (FIRST|LAST)|(RIGHT|FULL)( OUTER)? JOIN"
    r"|DROP COLUMN|DISTINCT FROM|VACUUM INTO|FILTER \(|UPDATE \w+ SET [^(]* FROM|sqlite_schema"
    r"|iif\(|unixepoch|concat\(|json_)|->"
)


def test_a_lock_has_one_holder_at_a_time(tmp_path):
    lock = tmp_path / "lock"
    second = sole_use(lock, "busy", patience=0)
    with sole_use(lock, "free"), pytest.raises(RunError, match="busy"), second:
        pass
    with sole_use(lock, "free", patience=0):
        pass


@pytest.mark.skipif(os.geteuid() == 0 and not shutil.which("setpriv"), reason="root writes all")
def test_a_read_only_lock_file_lets_no_second_holder_in(tmp_path):
    lock = tmp_path / "lock"
    second = (
        "import pathlib, sys; from causalrff.common.storage.durable import sole_use\n"
        "with sole_use(pathlib.Path(sys.argv[1]), 'busy', 0): print('let in')"
    )
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    with sole_use(lock, "free"):
        lock.chmod(0o400)
        command = [*unprivileged, sys.executable, "-c", second, lock]
        tried = subprocess.run(command, capture_output=True, text=True)
    assert not tried.stdout and f"Permission denied: '{lock}'" in tried.stderr


def test_no_statement_needs_more_than_the_sqlite_of_rhel_8():
    files = [
        f for part in ("client", "server", "common/storage") for f in (ROOT / part).rglob("*.py")
    ]
    statements = [
        node.value
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant)
        and re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER) ", str(node.value))
    ]
    assert len(statements) > 40
    assert [each for each in statements if NEWER_SQL.search(each)] == []
