"""The tutorial and the examples run as written, and the reference pages list what exists."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.common.data.mapping import ColumnMapping, SiteMapping
from causalrff.common.study import limits
from causalrff.common.study import tables as study_tables
from causalrff.common.study.plan import Study
from tests.common.data.clinic import EXAMPLES, TUTORIAL, public_data

DOCS = EXAMPLES.parent / "docs"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run(script, folder):
    """What the commands print, in a folder that looks like a checkout."""
    (folder / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f"exec 2>&1\n{script}"],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_tutorial_runs_as_written_and_prints_what_it_shows(tmp_path):
    page = DOCS / "tutorial.md"
    screen = run("".join(blocks(page, "sh")), tmp_path)
    for line in "".join(blocks(page, "text")).splitlines():
        assert line == "..." or " ".join(line.split()) in " ".join(screen.split())
    assert screen.count("Ready:") == 3
    for excerpt in blocks(page, "toml"):
        assert any(excerpt in path.read_text("utf-8") for path in TUTORIAL.glob("*.toml"))

    folder = tmp_path / "out" / "tutorial"
    assert "nurse-follow-up" in (folder / "result" / "report.html").read_text("utf-8")
    effects = causalrff.load(folder / "result").effects
    assert effects["doubly_robust"].ci_low < -5 < effects["doubly_robust"].ci_high
    assert effects["crude"].ci_low > -5
    with (folder / "effects.csv").open(encoding="utf-8") as file:
        assert len([float(row["effect"]) for row in csv.DictReader(file)]) == 400


@pytest.mark.slow
def test_the_stroke_example(tmp_path):
    prepared = pl.read_csv(public_data("ist/ist.csv"))
    prepared.drop("DEAD_OR_DEPENDENT").write_csv(tmp_path / "IST_corrected.csv")
    run(blocks(EXAMPLES / "README.md", "sh")[0], tmp_path)
    assert pl.read_csv(tmp_path / "ist.csv").equals(prepared)
    crude = causalrff.load(tmp_path / "out" / "stroke").effects["crude"]
    assert crude.estimate == pytest.approx(6000 / 9639 - 6125 / 9646)


@pytest.mark.slow
def test_the_ihdp_example(tmp_path):
    (tmp_path / "ihdp_npci_1.csv").symlink_to(public_data("ihdp/ihdp_npci_1.csv"))
    run(blocks(EXAMPLES / "README.md", "sh")[3], tmp_path)
    children = pl.read_csv(tmp_path / "out" / "ihdp" / "children.csv")
    errors = (children["effect"] - children["true_effect"]).to_numpy()
    assert np.sqrt(np.mean(errors**2)) < children["true_effect"].std()


def test_every_key_and_limit_is_on_a_reference_page():
    study_page, data_page = (
        (DOCS / n).read_text("utf-8") for n in ("study-file.md", "data-files.md")
    )
    for kind in study_tables.SettingsTable.__subclasses__():
        page = data_page if kind is ColumnMapping else study_page
        for key in kind.model_fields:
            assert re.search(rf"`\[?{key}\b", page), f"{kind.__name__}.{key}"
    assert Study in study_tables.SettingsTable.__subclasses__()
    assert all(f"`{key}`" in data_page for key in SiteMapping.model_fields)
    for name, limit in vars(limits).items():
        if name.startswith("MAX_") and not name.endswith(("BYTES", "MAGNITUDE")):
            assert f"| {limit:,} " in study_page + data_page, name
