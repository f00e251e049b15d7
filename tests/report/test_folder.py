"""A result folder is replaced whole or not at all, and other files in it are kept."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import causalrff

RELEASED = Path(__file__).parents[1] / "released/format1/results"
MINE = {"notes.txt": b"mine", "data/north.csv": b"rows"}

# Saves a result, in a child that dies at its first change to the disk, then at its second, and so
# on. Each child has its own copy of the folder. Forking spares each one the imports.
KILLED_AT_EVERY_STEP = """
import itertools, os, shutil, sys
import causalrff

source, old, copies = sys.argv[1:]
result = causalrff.load(source)
result.save(f"{copies}/whole")
for step in itertools.count():
    folder = shutil.copytree(old, f"{copies}/{step}")
    if not os.fork():
        steps = itertools.count()
        def die(event, details):
            writes = event == "open" and details[2] & (os.O_WRONLY | os.O_CREAT)
            if writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
                if next(steps) == step:
                    os._exit(9)
        sys.addaudithook(die)
        result.save(folder)
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != 9:
        break
"""


def contents(folder, hidden=True):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if hidden or name[0] != "."}


@contextmanager
def no_file_larger_than(size):
    """Writes fail part of the way through, as they do on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.fixture(scope="module")
def new():
    return causalrff.load(RELEASED / "latent")


@pytest.fixture
def folder(tmp_path):
    """Earlier results, with tables that the new ones lack, among files of the user's."""
    folder = tmp_path / "out"
    causalrff.load(RELEASED / "binary").save(folder)
    (folder / "data").mkdir()
    for name, data in MINE.items():
        (folder / name).write_bytes(data)
    return folder


def test_new_results_replace_the_old_and_nothing_else(new, folder, tmp_path, monkeypatch):
    new.save(tmp_path / "fresh")
    assert "ratios.csv" in contents(folder).keys() - contents(tmp_path / "fresh").keys()
    monkeypatch.chdir(folder)
    new.save(".")
    assert contents(Path()) == contents(tmp_path / "fresh") | MINE


def test_a_full_disk_leaves_the_old_results_and_names_the_folder(new, folder):
    before = contents(folder)
    # Only the model is larger, so other files have been written by then.
    with no_file_larger_than(100_000), pytest.raises(OSError, match="too large") as raised:
        new.save(folder)
    assert raised.value.filename == str(folder)
    assert contents(folder) == before and not list(folder.glob(".*"))


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_results_or_the_new(new, folder, tmp_path):
    copies, old, before = tmp_path / "copies", causalrff.load(folder), contents(folder)
    program = [sys.executable, "-c", KILLED_AT_EVERY_STEP, RELEASED / "latent", folder, copies]
    subprocess.run(program, check=True)
    after, outcomes = contents(copies / "whole") | MINE, set()
    for copy in copies.glob("[0-9]*"):
        loaded, seen = causalrff.load(copy), contents(copy, hidden=False)
        replaced = loaded.results == new.results
        outcomes.add(replaced)
        if replaced:
            assert MINE.items() <= seen.items()
            assert seen.items() <= before.items() or seen.items() <= after.items()
        else:
            assert loaded.results == old.results and seen == before
        new.save(copy)
        assert contents(copy) == after and not list(copy.glob(".*"))
    assert outcomes == {False, True}


@pytest.mark.parametrize("name", ["results.json", "model.npz", "report.html", "baseline.csv"])
def test_somebodys_file_with_the_name_of_a_result_is_not_replaced(new, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(causalrff.InputError, match=name):
        new.save(tmp_path)
    assert contents(tmp_path) == {name: b'{"mine": 1}'}


def test_nor_is_one_beside_results_that_have_no_such_table(new, tmp_path):
    new.save(tmp_path)
    (tmp_path / "ratios.csv").write_text("mine")
    with pytest.raises(causalrff.InputError, match=r"ratios\.csv"):
        new.save(tmp_path)
    assert (tmp_path / "ratios.csv").read_text() == "mine"
