"""A study with codes, as its users type it."""

import json

import numpy as np
import polars as pl
import pytest

import causalrff
from benchmarks.code_worlds import Claims

WORLD = Claims(rows=500, sites=2, codes=60, confounders=3, among=6, strengths=(1.2, 1.5))(0)
HOSTILE = "=<b>&'x"
PLAN = """\
name = "claims"
confounding = "measured"
id = "patient"
treatment.column = "w"
outcome = { column = "y", type = "continuous" }
model.frequencies = 8
covariates = { x00.type = "continuous", x01.type = "continuous", x02.type = "continuous" }
[codes]
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Two sites' tables, apart and together. One id is nobody's, and one code is hostile text."""
    monkeypatch.chdir(tmp_path)
    patients, codes = WORLD.frames()
    first = WORLD.tables[0].names[np.flatnonzero(WORLD.effects[1])[0]]
    codes = {
        k: each.with_columns(pl.col("code").replace(first, HOSTILE)) for k, each in codes.items()
    }
    codes["site000"].extend(pl.DataFrame({"patient": ["stranger"], "code": ["secret"]}))
    for site in patients:
        patients[site].write_csv(f"{site}.csv")
        codes[site].write_parquet(f"{site}.parquet")
    pl.concat(each.with_columns(ward=pl.lit(k)) for k, each in patients.items()).write_csv(
        "all.csv"
    )
    pl.concat(codes.values()).reverse().write_csv("codes.csv")
    (tmp_path / "study.toml").write_text(PLAN)
    return patients, codes


SITES = "--site", "site000=site000.csv", "--site", "site001=site001.csv"


def test_from_the_check_to_a_prediction(cli, files, tmp_path):
    said = cli("site", "check", "study.toml", "site000.csv", "--codes", "site000.parquet")
    assert "Ids that match no patient: 1" in said and "code_names" in said
    options = "--codes", "codes.csv", "--out", "out", "--transcript", "heard"
    assert "match no patient" in cli("simulate", "study.toml", *SITES, *options)
    result = causalrff.load("out")
    found, effect = result.results.codes, result.effects["doubly_robust"]
    _, *others = (WORLD.tables[0].names[at] for at in np.flatnonzero(WORLD.effects[1]))
    assert set(found.chosen[:3]) == {HOSTILE, *others} and len(found.chosen) < 7
    assert effect.ci_low < WORLD.truth < effect.ci_high < result.effects["crude"].ci_low
    assert found.sites["site001"].patients_without == np.sum(WORLD.tables[1].counts == 0) // 5 * 5
    assert result.results.manifest.plan_hash == result.model.study.plan_hash
    assert f"'{HOSTILE}" in (tmp_path / "out/codes.csv").read_text()
    page = (tmp_path / "out/report.html").read_text()
    assert "=&lt;b&gt;" in page and HOSTILE not in page
    heard = map(json.loads, (tmp_path / "heard").read_text().splitlines())
    assert [HOSTILE in line["names"] for line in heard if "names" in line] == [True, True]

    predict = "predict", "out/model.npz", "site000.csv", "--site", "site000", "--out", "p.csv"
    assert "--codes" in cli(*predict, status=2)
    cli(*predict, "--codes", "site000.parquet")
    written, (patients, codes) = pl.read_csv("p.csv"), files
    assert np.corrcoef(written["outcome_control"], WORLD.sites[0].control)[0, 1] > 0.95
    effects = result.model.effect(patients["site000"], "site000", codes=codes["site000"])
    assert np.allclose(effects, written["effect"], atol=1e-4)


def test_codes_and_plan_must_go_together(cli, files, tmp_path):
    assert "--codes" in cli("simulate", "study.toml", *SITES, "--out", "out", status=2)
    assert "--codes" in cli("site", "check", "study.toml", "site000.csv", status=2)
    one = "--codes", "site000=site000.parquet", "--out", "out"
    assert '"site001"' in cli("simulate", "study.toml", *SITES, *one, status=2)
    (tmp_path / "study.toml").write_text(PLAN + 'vocabulary = ["secret"]')
    options = "--codes", "codes.csv", "--out", "out"
    assert "no site has 5" in cli("simulate", "study.toml", *SITES, *options, status=2)
    (tmp_path / "study.toml").write_text(PLAN.removesuffix("[codes]\n"))
    assert "no [codes]" in cli("simulate", "study.toml", *SITES, *options, status=2)


@pytest.mark.slow
def test_every_way_of_giving_the_codes_gives_the_same_digits(cli, files):
    patients, codes = files
    expected = causalrff.simulate("study.toml", patients, codes=codes).results
    assert expected.codes.sites["site000"].unmatched_ids == 1
    assert (
        causalrff.simulate("study.toml", patients, codes=codes, transport="grpc").results
        == expected
    )
    pooled = "--data", "all.csv", "--site-column", "ward", "--codes", "codes.csv", "--out", "out"
    for transport in ("memory", "grpc"):
        assert "match no patient (1)" in cli(
            "simulate", "study.toml", *pooled, "--transport", transport
        )
        found = causalrff.load("out").results
        assert (found.effects, found.codes.balance) == (expected.effects, expected.codes.balance)


def test_a_blinded_study_chooses_its_codes_without_the_outcome(files, tmp_path):
    (tmp_path / "study.toml").write_text("blinded = true\n" + PLAN)
    patients, codes = files
    first = causalrff.diagnose("study.toml", patients, codes=codes)
    other = {site: each.with_columns(pl.col("y").reverse()) for site, each in patients.items()}
    found = first.diagnostics.codes
    assert causalrff.diagnose("study.toml", other, codes=codes).diagnostics.codes == found
    assert HOSTILE in found.chosen and first.tables["codes"]["outcome_z"].is_null().all()
    first.save(tmp_path / "out")
    assert 'id="codes"' in (tmp_path / "out/diagnostics.html").read_text()
    result = first.unblind()
    assert result.results.codes.chosen == found.chosen
    assert (
        result.effects["doubly_robust"].ci_low
        < WORLD.truth
        < result.effects["doubly_robust"].ci_high
    )
