import io
import re
import sys
import time

import polars as pl
import pytest

from causalrff.cli import progress
from causalrff.cli.progress import STEPS, show_progress, step_words
from causalrff.common.activity import activity
from causalrff.common.data import frames, read_cohort
from causalrff.common.queries.tune import TUNE
from causalrff.simulation import memory
from causalrff.simulation.sources import Sources
from tests.server.service import tiny


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.02)


@pytest.fixture
def stderr(monkeypatch, capsys):
    """Makes standard error a pipe or a terminal, and gives it."""

    def make(terminal):
        stream = io.StringIO()
        stream.isatty = lambda: terminal
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return make


@pytest.fixture
def files(tmp_path):
    rows = {site: tiny.patients(seed) for seed, site in enumerate("ab")}
    return {site: tiny.write_table(tmp_path / f"{site}.csv", each) for site, each in rows.items()}


@pytest.mark.parametrize("terminal", [False, True])
def test_a_slow_site_is_named_with_the_stage_and_its_rounds(
    terminal, impatient, stderr, files, tmp_path, monkeypatch
):
    shown, compute, stages = stderr(terminal), TUNE.compute, []
    line = r'tune \(step 4 of 9, 0 rounds, \d+ s\): computing at "b", site 2 of 2'

    def slow(rows, request):
        if rows.site == "b":
            tiny.until(lambda: re.search(line, shown.getvalue()), 10)
        return compute(rows, request)

    monkeypatch.setattr(TUNE, "compute", slow)
    with show_progress() as report:
        sources = Sources.of_sites(files)
        memory.run(
            tiny.study(tmp_path), sources, None, lambda *at: (report(*at), stages.append(at[0]))
        )
    assert re.search(r"census +2 rounds +\d", shown.getvalue())
    assert ("\x1b" in shown.getvalue()) == terminal
    assert tuple(stage for stage in dict.fromkeys(stages) if stage in STEPS) == STEPS


def test_a_table_shows_its_rows_so_far(files, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(frames, "BATCH_CELLS", 200)
    monkeypatch.setattr(activity, "propagate", True)
    caplog.set_level("DEBUG", activity.name)
    pl.read_csv(files["a"]).write_parquet(parquet := tmp_path / "a.parquet")
    for file in (files["a"], parquet):
        read_cohort(file, tiny.study(tmp_path))
    assert [words for words in dict.fromkeys(caplog.messages) if words.startswith("reading")] == [
        f"reading {files['a']}: 60 rows",
        f"reading {parquet}: 40 of 60 rows",
        f"reading {parquet}: 60 of 60 rows",
    ]


def test_a_log_hears_ever_more_seldom_and_a_name_stays_text(impatient, stderr):
    shown, began = stderr(terminal=False), time.monotonic()
    with show_progress():
        activity.debug("reading %s", "[red]:smile:\x1b[2J")
        tiny.until(lambda: shown.getvalue().count("\n") == 5, 10)
    assert time.monotonic() - began > 0.02 * 2**4
    assert "reading [red]:smile:" in shown.getvalue() and "\x1b" not in shown.getvalue()


def test_quick_work_writes_nothing(stderr):
    shown = stderr(terminal=False)
    with show_progress():
        activity.debug("reading")
    assert not shown.getvalue()


def test_other_stages_count_with_the_step_before_them_or_as_the_last():
    assert step_words(["census", "intervals"]) == "step 1 of 9"
    assert step_words(["fit", "score", "latent", "outcomes"]) == "step 9 of 9"
    assert step_words(["blind tune"]) == "step 4 of 9"
    assert step_words(["blind score", "unblind", "census"]) == "step 1 of 9"
