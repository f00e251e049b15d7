"""Labels, a trial's words, the baseline tables, the figures' files and the frames."""

import re
import tomllib
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.common.privacy.cells import rounded_at_random
from causalrff.common.study.plan import read_study
from causalrff.report.page import render_page
from tests.server.service import tiny

SVG = "{http://www.w3.org/2000/svg}"
AGE = "Age <at> entry & more"
PLAN = {
    "name": "labelled",
    "confounding": "measured",
    "subgroups": ["sex"],
    "eligibility": {"age": {"min": np.float64(45)}},
    "treatment": {"column": "drug", "label": "the new drug"},
    "outcome": {"column": "score", "type": "continuous", "label": "pressure", "unit": "mmHg"},
    "covariates": {
        "age": {"type": "continuous", "label": AGE, "unit": "years"},
        "sex": {"type": "categorical", "levels": ("F", "M"), "label": "Sex at birth"},
    },
    "model": {"frequencies": 8},
}


def hospital(seed):
    rows = pl.DataFrame(tiny.patients(seed, 150), tiny.COLUMNS, orient="row")
    return rows.cast({"age": float, "drug": int, "score": float})


SITES = {name: hospital(ord(name)) for name in "abc"}
SITES["c"] = SITES["c"].with_columns(sex=pl.Series(["M"] * 3 + ["F"] * 147))


@pytest.fixture(scope="module")
def result():
    return causalrff.simulate(PLAN, SITES)


def test_a_dict_is_the_same_plan_as_its_file_and_its_faults_are_named(tmp_path):
    file = tiny.write_study(tmp_path, name="café")
    given = tomllib.loads(file.read_text()) | {"name": "cafe\u0301"}
    assert causalrff.feasibility(given, SITES).counts.study.plan_hash == read_study(file).plan_hash
    for change, words in (({"subgroup": []}, "Did you mean"), ({"sites": {"a"}}, "holds a set")):
        with pytest.raises(causalrff.InputError, match=f"the plan: .*{words}"):
            causalrff.simulate(PLAN | change, SITES)


def test_the_page_uses_labels_and_units(result):
    page = render_page(result.results)
    assert re.search(
        r"the mean of pressure was an estimated [\d.]+ mmHg higher with the new drug", page
    )
    assert "Age &lt;at&gt; entry &amp; more (years)" in page and "ineligible: Age" in page
    assert not re.search(">(age|sex)[<:]", page)


def test_a_trial_s_page_has_a_trial_s_words(result):
    treatment = result.results.study.treatment.model_copy(update={"probability": 0.5})
    study = result.results.study.model_copy(update={"treatment": treatment})
    changes = {"study": study, "overlap": None, "warnings": [], "terms": []}
    trial = render_page(result.results.model_copy(update=changes))
    for words in ("randomised patients", "assigned to the new drug = 0", "Covariate-adjusted"):
        assert words in trial and words not in render_page(result.results)
    for words in ("Doubly robust", "Crude", "after weighting", "E-value", "Hidden confounding"):
        assert words not in trial and words in render_page(result.results)


def test_the_baseline_by_site_is_each_site_s_own(result):
    table = result.tables["baseline_by_site"]
    for site, rows in SITES.items():
        rows, own = rows.filter(pl.col("age") >= 45), table.filter(site=site)
        age = own.filter(covariate="age").row(0, named=True)
        assert (age["mean"], age["sd"]) == pytest.approx(
            (rows["age"].mean(), rows["age"].std()), rel=0.01
        )
        assert own.filter(level="M")["count"].item() == (rows["sex"] == "M").sum()


def test_under_a_policy_a_site_s_levels_are_rounded_or_withheld(result, tmp_path):
    (tmp_path / "policy.toml").touch()
    found = causalrff.simulate(PLAN, SITES, policy=tmp_path / "policy.toml")
    shown, true = (r.tables["baseline_by_site"].filter(kind="level") for r in (found, result))
    for site, count, exact in zip(shown["site"], shown["count"], true["count"], strict=True):
        assert count is None if site == "c" else count % 5 == 0 and abs(count - exact) < 5


def test_rounding_is_right_on_average_and_its_total_pins_no_count_down():
    random, fits = np.random.default_rng(0), {}
    for first in range(40, 80):
        drawn = [rounded_at_random(np.array([first, 122 - first]), 5, random) for _ in range(150)]
        assert np.mean(drawn, axis=0)[0] == pytest.approx(first, abs=0.8)
        for each in drawn:
            fits.setdefault(tuple(each), set()).add(first)
    assert min(len(firsts) for shown, firsts in fits.items() if 50 <= shown[0] <= 70) >= 5


def test_the_weighted_means_give_the_standardised_difference(result):
    age, baseline = (result.tables[name].row(0, named=True) for name in ("balance", "baseline"))
    sd = np.sqrt((baseline["treated_sd"] ** 2 + baseline["control_sd"] ** 2) / 2)
    assert (age["treated_weighted"] - age["control_weighted"]) / sd == pytest.approx(age["after"])
    assert baseline["control_mean"] < age["control_weighted"] < baseline["treated_mean"]


def test_each_table_is_a_frame_and_each_figure_a_file(result, tmp_path):
    result.save(tmp_path)
    assert result.tables.keys() == {file.stem for file in tmp_path.glob("*.csv")}
    assert result.tables["effects"].rows() == pl.read_csv(tmp_path / "effects.csv").rows()
    figures = {file.stem: ElementTree.parse(file).getroot() for file in tmp_path.glob("*.svg")}
    for name in ("effects", "sites", "patients", "balance", "overlap-1", "modifiers-1", "transfer"):
        assert f"figure-{name}" in figures
    page = (tmp_path / "report.html").read_text()
    for mark in ("circle", "polyline", "polygon"):
        assert sum(len(root.findall(f".//{SVG}{mark}")) for root in figures.values()) == page.count(
            f"<{mark} "
        )
    assert AGE in [text.text for text in figures["figure-balance"].iter(f"{SVG}text")]

    places = [float(dot.get("cx")) for dot in figures["figure-sites"].iter(f"{SVG}circle")]
    effects = [each["doubly_robust"].estimate for each in result.site_effects.values()]
    assert np.corrcoef(places, effects)[0, 1] > 0.9999


def test_saving_again_replaces_its_own_figures_and_no_others(result, tmp_path):
    result.save(tmp_path)
    (copy := tmp_path / "figure-copy.svg").write_bytes((tmp_path / "figure-sites.svg").read_bytes())
    fewer = causalrff.Result(result.results.model_copy(update={"balance": None}), result.model)
    fewer.save(tmp_path)
    assert copy.exists() and not (tmp_path / "figure-balance.svg").exists()
    (tmp_path / "figure-balance.svg").write_text("<svg/>")
    with pytest.raises(causalrff.InputError, match=r"figure-balance\.svg"):
        result.save(tmp_path)
