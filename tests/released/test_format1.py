"""What release 0.1.0 wrote still opens, whole, and predicts the same. See format1/make.py."""

import csv
import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import causalrff
from causalrff.common.study.plan import read_study
from tests.released.folders import (
    FACTS,
    FINISHED,
    RELEASED,
    SITES,
    UNFINISHED,
    copy_federation,
    running,
    serving,
)

STUDIES = ["continuous", "binary", "latent", "private", "private-latent"]
PATIENTS = RELEASED / "data/patients.csv"
PREDICTED = ["effect", "effect_low", "effect_high", "outcome_control", "outcome_treated"]
# Some features are computed in single precision, which rounds differently on other processors.
TOLERANCE = 1e-5


def assert_holds(found, stored, place="results"):
    """Every stored key is there with its very value. Later releases may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{place}.{key}"
            assert_holds(found[key], value, f"{place}.{key}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert found == stored, place


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def predictions(path):
    with path.open(newline="", encoding="utf-8") as file:
        return np.array([[float(row[name]) for name in PREDICTED] for row in csv.DictReader(file)])


@pytest.mark.parametrize("name", FACTS["plan_hashes"])
def test_a_study_file_keeps_the_hash_that_sites_approved(name):
    assert read_study(RELEASED / f"studies/{name}.toml").plan_hash == FACTS["plan_hashes"][name]


def test_the_mapping_and_the_policy_keep_the_same_patients():
    result = causalrff.simulate(
        RELEASED / "studies/continuous.toml",
        {site: RELEASED / f"data/{site}.csv" for site in SITES},
        mappings={"south": RELEASED / "data/south.toml"},
        policy=RELEASED / "policy.toml",
    )
    stored = read_json(RELEASED / "results/continuous/results.json")
    assert result.results.min_cell == stored["min_cell"] == 6
    for site in SITES:
        assert result.results.sites[site].rows == stored["sites"][site]["rows"]
    assert result.effects["crude"].estimate == pytest.approx(stored["effects"]["crude"]["estimate"])
    # South gives urea in other units, which its mapping converts.
    (urea,) = (line for line in result.results.baseline if line.covariate == "urea")
    assert 7 < urea.control.mean < 8 < urea.treated.mean < 9


@pytest.mark.parametrize("name", STUDIES)
def test_a_result_opens_whole_and_can_be_saved_again(name, tmp_path):
    stored = read_json(RELEASED / f"results/{name}/results.json")
    result = causalrff.load(RELEASED / "results" / name)
    assert_holds(result.results.model_dump(mode="json"), stored)
    assert result.effects[result.primary].ci_low == stored["effects"][stored["primary"]]["ci_low"]

    result.save(tmp_path)
    assert_holds(read_json(tmp_path / "results.json"), stored)
    assert FACTS["plan_hashes"][name] in (tmp_path / "report.html").read_text("utf-8")
    again = causalrff.load(tmp_path).model.effect(PATIENTS, "north")
    assert np.array_equal(again, result.model.effect(PATIENTS, "north"))


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.parametrize("site", SITES)
def test_a_model_predicts_the_same(name, site, cli, tmp_path):
    folder, out = RELEASED / "results" / name, tmp_path / "out.csv"
    stored = predictions(RELEASED / f"predictions/{name}-{site}.csv")
    cli("predict", folder / "model.npz", PATIENTS, "--site", site, "--out", out)
    np.testing.assert_allclose(predictions(out), stored, rtol=0, atol=TOLERANCE)

    model = causalrff.load(folder).model
    assert list(model.sites) == SITES
    found = np.column_stack([model.effect(PATIENTS, site), *model.effect_interval(PATIENTS, site)])
    np.testing.assert_allclose(found, stored[:, :3], rtol=0, atol=TOLERANCE)


@pytest.fixture
def federation(tmp_path):
    return copy_federation(tmp_path)


def test_a_coordinator_knows_its_members_and_its_unfinished_run(federation, cli):
    status = cli("coordinator", "status", federation / "hub")
    members = {tuple(line.split()[:2]) for line in status.splitlines()}
    assert {("lead", "analyst"), ("north", "site"), ("south", "site")} <= members
    assert UNFINISHED in status and FINISHED not in status
    assert "expired" not in status and "Warning" not in status


@pytest.mark.parametrize("site", SITES)
def test_a_site_keeps_its_audit_log_and_its_result(federation, cli, site):
    lines = cli("site", "audit", federation / site, "--entries").splitlines()
    entries, stored = list(map(json.loads, lines)), FACTS["audits"][site]
    assert (len(entries), entries[-1]["hash"]) == (stored["entries"], stored["hash"])
    assert all(entry["reply"] for entry in entries if entry["event"] == "replied")
    approved = {entry["plan"] for entry in entries if entry["event"] == "approved"}
    assert approved == {FACTS["plan_hashes"][name] for name in ("private", "unfinished")}
    assert list(causalrff.load(federation / site / "results" / FINISHED).model.sites) == [site]


@pytest.mark.parametrize(("budget", "status"), [(11, 2), (12.5, 0)])
def test_the_budget_that_a_site_spent_still_counts(federation, cli, budget, status):
    """The finished run spent ε = 5.93 of its 6, and another would hold all 6."""
    with (federation / "north/policy.toml").open("a") as policy:
        policy.write(f"max_epsilon = {budget}\n")
    study = RELEASED / "studies/private.toml"
    assert "ε = 11.93" in cli("site", "approve", federation / "north", study, status=status)


def test_a_federation_serves_its_finished_run_and_ends_the_other_with_no_new_approval(
    federation, cli, tmp_path
):
    lead = "--identity", federation / "lead"
    with ExitStack() as stack:
        stack.enter_context(serving(federation))
        for site in SITES:
            stack.enter_context(running("site", "run", federation / site))
        cli("study", "results", FINISHED, *lead, "--out", tmp_path / "finished")
        watch = [sys.executable, "-m", "causalrff", "study", "watch", UNFINISHED, *lead]
        subprocess.run(watch, check=True, timeout=120)
        cli("study", "results", UNFINISHED, *lead, "--out", tmp_path / "unfinished")

    stored = read_json(federation / "north/results" / FINISHED / "results.json")
    assert_holds(read_json(tmp_path / "finished/results.json"), stored)
    ended = causalrff.load(tmp_path / "unfinished")
    assert ended.results.manifest.plan_hash == FACTS["plan_hashes"]["unfinished"]
    assert ended.results.total.rows == 600
