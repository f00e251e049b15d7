"""A protocol of three arms, from a site's own codes to a patient's predictions."""

import json
import re
import tomllib

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import causalrff

PLAN = """
name = "doses"
confounding = "measured"
blinded = true
subgroups = ["smoker"]
treatment = { column = "dose", arms = ["none", "low", "<high>"] }
outcome = { column = "y", type = "continuous" }
secondary = [{ name = "Relapse", column = "relapse", type = "binary" }]
negative_controls = [{ name = "Height", column = "height", type = "continuous" }]
analyses = [
    { name = "Smokers", eligibility = { smoker = { levels = ["yes"] } } },
    { name = "Age alone", covariates = ["age"], estimand = "ato" },
]
covariates = { age.type = "continuous", smoker.type = "binary" }
model.frequencies = 16
"""


def patients(seed, labels, rows=600):
    """The low dose lowers y by 1. The high one raises it by 2 in smokers, and causes relapse."""
    random = np.random.default_rng(seed)
    age, smoker = random.standard_normal(rows), random.integers(2, size=rows)
    arm = np.digitize(0.8 * age + random.logistic(size=rows), [-0.7, 0.7])
    columns = {
        "dose": np.array(labels)[arm],
        "y": random.normal(age - (arm == 1) + 2 * (arm == 2) * smoker),
        "relapse": (random.random(rows) < 0.1 + 0.3 * expit(age) + 0.25 * (arm == 2)) * 1,
        "height": random.normal(age),
    }
    return pl.DataFrame(columns | {"age": age, "smoker": smoker})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(PLAN)
    patients(2, ["none", "low", "<high>"]).write_csv("a.csv")
    patients(3, ["0", "5", "10"]).write_csv("b.csv")
    (tmp_path / "b.toml").write_text('dose.values = { 0 = "none", 5 = "low", 10 = "<high>" }')
    return tmp_path


SITES = "--site", "a=a.csv", "--site", "b=b.csv", "--mapping", "b=b.toml"


def test_a_protocol_from_feasibility_to_predictions(folder, cli):
    assert "none" in cli("study", "feasibility", "study.toml", *SITES).split("<high>")[0]
    assert "<high> against none" in cli("simulate", "study.toml", *SITES, "--out", "out")
    checks = json.loads((folder / "out/diagnostics.json").read_text())["comparisons"]
    assert [each["arm"] for each in checks] == ["low", "<high>"]
    assert checks[0]["overlap"]["c_statistic"] < checks[1]["overlap"]["c_statistic"]
    assert "effect" not in checks[0]
    said = cli("simulate", "study.toml", *SITES, "--out", "out", "--unblind")
    assert "Effects are <high> minus none" in said

    result = causalrff.load("out")
    for each, (effect, smokers, relapse) in zip(
        result.comparisons, [(-1, -1, 0), (1, 2, 0.25)], strict=True
    ):
        pairs = [
            (each.effect, effect),
            (each.subgroups[1].effects["doubly_robust"], smokers),
            (each.analyses[0].effect, smokers),
            (each.analyses[1].effect, effect),
            (each.secondary[0].effect, relapse),
            (each.negative_controls[0].effect, 0),
        ]
        for found, truth in pairs:
            assert found.estimate == pytest.approx(truth, abs=3 * found.std_error)
    low, high = (each.subgroups[0].interaction_p for each in result.comparisons)
    assert high < 1e-6 < 0.01 < low
    tables = result.tables
    assert tables["comparisons"]["estimate"].to_list() == [
        c.effect.estimate for c in result.comparisons
    ]
    assert tables["secondary"]["comparison"].to_list() == ["low", "<high>"]
    assert {"none_mean", "low_mean", "<high>_mean"} < set(tables["baseline"].columns)
    for name in ("report.html", "diagnostics.html"):
        page = (folder / "out" / name).read_text()
        ids = re.findall(r' id="([^"]+)"', page)
        assert len(set(ids)) == len(ids)
        assert "<high>" not in page
        assert "Balance (&lt;high&gt; against none)" in page
    assert (folder / "out/figure-comparisons.svg").exists()

    cli("predict", "out/model.npz", "a.csv", "--out", "each.csv")
    rows = pl.read_csv("each.csv")
    effect, outcomes = rows["effect_<high>_vs_none"], result.model.outcomes("a.csv")
    assert effect.to_numpy() == pytest.approx(rows["outcome_<high>"] - rows["outcome_none"])
    assert np.abs(effect - 2 * rows["smoker"]).mean() < 0.3
    assert (rows["effect_low_vs_none_low"] < rows["effect_low_vs_none_high"]).all()
    assert outcomes["low"] == pytest.approx(rows["outcome_low"].to_numpy())
    assert result.model.effect("a.csv", arm="<high>") == pytest.approx(effect.to_numpy())
    with pytest.raises(causalrff.InputError, match='name the arm to compare with "none"'):
        result.model.effect("a.csv")


def test_an_arm_that_is_a_number_is_named_as_in_the_plan():
    rows, plan = patients(1, [0.0, 2.5, 5.0], 150), tomllib.loads(PLAN)
    plan = {key: plan[key] for key in ("name", "confounding", "outcome", "covariates", "model")}
    plan["treatment"] = {"column": "dose", "arms": [0.0, 2.5, 5.0]}
    model = causalrff.simulate(plan, {"a": rows}).model
    outcomes = model.outcomes(rows, "a")
    assert model.effect(rows, "a", arm=5.0) == pytest.approx(outcomes["5"] - outcomes["0"])


def test_a_steward_sees_every_arm(folder, cli):
    said = " ".join(cli("site", "check", "study.toml", "b.csv", "--mapping", "b.toml").split())
    for label, count in patients(3, ["none", "low", "<high>"])["dose"].value_counts().rows():
        assert re.search(f"{label}\\D{{1,4}}{count}|{count}\\D{{1,4}}{label}", said)
    assert "an undeclared arm" in cli("site", "check", "study.toml", "b.csv", status=2)


def test_a_draft_lists_the_arms(folder, cli):
    said = cli("study", "draft", "a.csv", "--treatment", "dose", "--outcome", "y")
    assert 'arms = ["none", "<high>", "low"] # CHECK' in said


@pytest.mark.slow
def test_grpc_gives_the_same_digits(folder):
    sites, mappings = {"a": "a.csv", "b": "b.csv"}, {"b": "b.toml"}
    (folder / "study.toml").write_text(PLAN.replace("blinded = true", ""))
    memory, grpc = (
        causalrff.simulate("study.toml", sites, mappings=mappings, transport=each)
        for each in ("memory", "grpc")
    )
    assert memory.comparisons == grpc.comparisons
