"""A reader who searches for a class finds one."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_each_class_has_a_name_of_its_own():
    folders = ("common", "server", "client", "src")
    files = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    names = Counter(
        node.name
        for path in files
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
