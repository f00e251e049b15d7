import json

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.client.site.filters import Refusal
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError, SiteError
from causalrff.common.queries.feasibility import FEASIBILITY, CriteriaOrder
from causalrff.common.study.plan import read_study
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.simulation.memory import MemoryFederation
from causalrff.simulation.sources import Sources
from tests.server.service import tiny

CRITERIA = '[eligibility]\nsex = { levels = ["F"] }\nage = { min = 58 }'


@pytest.fixture
def plan(tmp_path):
    return tiny.write_study(tmp_path, name="counted", extra=CRITERIA)


def hospital(folder, name, rows):
    return tiny.write_table(folder / f"{name}.csv", tiny.patients(ord(name), rows))


def test_a_rehearsal_counts_in_the_order_of_the_file(plan, tmp_path, cli):
    files = {name: hospital(tmp_path, name, rows) for name, rows in (("a", 400), ("b", 60))}
    found = causalrff.feasibility(plan, files)
    rows, male, young = pl.read_csv(files["a"]), pl.col("sex") == "M", pl.col("age") < 58
    steps = {"ineligible: sex": male, "ineligible: age": ~male & young}
    steps |= {"missing treatment": pl.col("drug").is_null(), "eligible": ~male & ~young}
    expected = [
        ("a", step, len(arms), (arms == 0).sum(), (arms == 1).sum(), None)
        for step, which in steps.items()
        for arms in [rows.filter(which)["drug"]]
    ]
    assert found.table.rows()[:4] == expected
    assert [(each.site, each.code) for each in found.counts.left_out] == [("b", "too_small")]

    sites = [word for name, file in files.items() for word in ("--site", f"{name}={file}")]
    for _ in range(2):
        said = cli("study", "feasibility", plan, *sites, "--out", tmp_path / "out")
    assert 'No counts from "b": it is too small' in said
    assert pl.read_csv(tmp_path / "out/feasibility.csv").equals(found.table)
    (tmp_path / "out/feasibility.json").write_text("mine")
    assert "already has" in cli(
        "study", "feasibility", plan, *sites, "--out", tmp_path / "out", status=2
    )
    assert "either --identity" in cli("study", "feasibility", plan, status=2)


def test_no_site_may_be_large_enough(plan, tmp_path):
    found = causalrff.feasibility(plan, {"a": hospital(tmp_path, "a", 30)})
    assert not found.counts.sites and found.table["site"].to_list() == ["a"]


def test_a_site_counts_in_one_order_only(plan, tmp_path):
    study = read_study(plan)
    cohorts = Sources.of_sites({"a": hospital(tmp_path, "a", 400)}).cohorts(study)
    sites = MemoryFederation(study, cohorts, Policy())
    sites.ask(FEASIBILITY, {"a": CriteriaOrder(np.array([1, 0]))})
    with pytest.raises(SiteError) as refused:
        sites.ask(FEASIBILITY, {"a": CriteriaOrder(np.array([0, 1]))})
    cause = refused.value.__cause__
    assert isinstance(cause, Refusal) and "already fixed its order" in str(cause)


def test_a_private_plan_is_refused():
    with pytest.raises(InputError, match="no exact count"):
        causalrff.feasibility("tests/released/format1/studies/private.toml", {"a": "unread.csv"})


def test_real_sites_answer_once_approved_and_a_small_one_is_named_at_once(network, plan, cli):
    study, lead = read_study(plan), ("--identity", network.root / "ana")
    hospital(network.root, "a", 400)
    network.start("a", "b")
    run = network.analyst.submit(study, ["sex", "age"]).id
    network.awaiting(run, "b", wire.UNAPPROVED)
    assert "analyst is told" in cli("site", "approve", network.root / "b", plan, status=2)
    status = tiny.until(lambda: (s := network.analyst.status(run)).left_out and s)
    assert (status.left_out[0].site, status.left_out[0].code) == ("b", wire.TOO_SMALL)
    assert 'Without "b": it is too small' in cli("study", "status", *lead)
    assert network.entries("a", "replied") == network.entries("b", "replied") == []

    network.approve("a", study=study)
    assert network.outcome(run).state == wire.FINISHED
    rehearsed = causalrff.feasibility(plan, network.files).counts
    assert network.analyst.feasibility(run) == rehearsed
    assert [entry.subject for entry in network.entries("a", "replied")] == ["feasibility"]
    tiny.until(lambda: not any(map(network.folder.runs.untold, "ab")))
    assert "ineligible: sex" in cli("study", "results", *lead)

    cli("study", "feasibility", plan, *lead, "--out", network.root / "out")
    saved = json.loads((network.root / "out/feasibility.json").read_text())
    assert saved == rehearsed.model_dump(mode="json")
    assert "too small for its policy" in network.outcome(network.submit(study)).problem

    network.sites["b"].policy_file.write_text("min_rows = 0\nmin_arm = 0")
    network.approve("b", study=study)
    run = network.analyst.submit(study, ["age", "sex"]).id
    network.outcome(run)
    assert next(iter(network.analyst.feasibility(run).sites["b"].excluded)) == "ineligible: sex"
