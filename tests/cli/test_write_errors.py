"""A command that cannot write says where, in one line, and a closed pipe loses nothing."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import causalrff
from tests.released.folders import FINISHED, RELEASED, copy_federation, serving

PREDICT = "predict", RELEASED / "results/binary/model.npz", RELEASED / "data/north.csv"
STUDY, NORTH = RELEASED / "studies/unfinished.toml", RELEASED / "data/north.csv"
SLOW = pytest.mark.slow  # each case starts Python anew


def run(*words, folder=None, largest_file=resource.RLIM_INFINITY, stdout=subprocess.PIPE):
    return subprocess.run(
        [sys.executable, "-B", "-m", "causalrff", *map(str, words)],
        cwd=folder,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file,) * 2),
    )


@pytest.mark.parametrize(
    ("words", "path"),
    [
        (("simulate", STUDY, "--site", f"north={NORTH}", "--out", "result"), "result"),
        pytest.param((*PREDICT, "--site", "north", "--out", "e.csv"), "e.csv", marks=SLOW),
        ((*PREDICT, "--site", "north", "--out", "effects.parquet"), "effects.parquet"),
        pytest.param(("demo", "--out", "demo"), "demo/data/east.csv", marks=SLOW),
        pytest.param(("site", "init", "site", "--data", NORTH), "site/", marks=SLOW),
        pytest.param(("coordinator", "init", "hub", "--host", "127.0.0.1"), "hub/", marks=SLOW),
    ],
)
def test_a_full_disk_is_told_with_the_path(tmp_path, words, path):
    done = run(*words, folder=tmp_path, largest_file=100)
    assert done.returncode and "Traceback" not in done.stderr
    last = done.stderr.splitlines()[-1]
    assert last.startswith(f"error: {path}") and "too large" in last


@pytest.mark.parametrize("words", [["--version"], ["--help"]])
def test_a_full_standard_output_is_named(words):
    with Path("/dev/full").open("w") as full:
        done = run(*words, stdout=full)
    assert done.stderr == "error: standard output: No space left on device.\n"
    assert done.returncode == 1


@SLOW
def test_results_are_saved_though_nobody_reads_the_output(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")  # so that the very first print fails
    root = copy_federation(tmp_path)
    lead, out = root / "lead", root / "out"
    reading, writing = os.pipe()
    os.close(reading)
    with serving(root):
        done = run("study", "results", FINISHED, "--identity", lead, "--out", out, stdout=writing)
    os.close(writing)
    assert done.stderr.splitlines() == [f"The results are in {out}; start with {out}/report.html."]
    assert causalrff.load(out).results.privacy.epsilon == 6
