"""The result folder, the page and the printed summary."""

import csv
import json
import re
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import causalrff
from causalrff.api import Result
from causalrff.cli.summary import print_summary
from causalrff.common.results import Absence, Estimate, PrivacySpent, Results, TransferFactors
from causalrff.report.geometry import Axis, alike_together
from causalrff.report.page import render_page
from causalrff.server.pipeline.infer.sharing import transfer
from tests.server.pipeline.studies import AGE, STAGE, WEIGHT, plan, run, saved, site, sites

SCRIPT, FORMULA = "<script>alert(1)</script>", "=1+1"
ATTRIBUTE = '"><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def result():
    cohorts = sites(binary=True)
    cohorts["a"].covariates[:20, AGE] = np.nan
    cohorts["c"].covariates[:, WEIGHT] = np.nan
    cohorts["b"] = replace(cohorts["b"], excluded=(18,))
    cohorts["a"].outcome[:30] = np.nan
    return run(plan(True, subgroups=["stage"]), cohorts)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The folder of a study whose every name would like to be code."""
    names = sorted([SCRIPT, FORMULA, ATTRIBUTE, "{{ 7 * 7 }}"])
    kinds = [{"type": "continuous"}, {"type": "binary"}, None, {"type": "continuous"}]
    kinds[STAGE] = {"type": "categorical", "levels": ["@SUM(1)", "</svg><script>", "-1+1"]}
    study = plan(
        name="</title>" + SCRIPT,
        covariates=dict(zip(names, kinds, strict=True)),
        subgroups=[names[STAGE]],
        treatment={"column": "<b>w", "treated": "<script>1", "control": "<script>0"},
        outcome={"column": "<script>y", "type": "continuous"},
    )
    cohorts = dict(zip([SCRIPT, FORMULA, ATTRIBUTE], sites().values(), strict=True))
    cohorts[SCRIPT].covariates[:, WEIGHT] *= 10
    cohorts[FORMULA].covariates[:, STAGE] = np.nan
    folder = tmp_path_factory.mktemp("hostile")
    saved(run(study, cohorts), folder)
    return folder


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_results_json_has_the_promised_keys(result, tmp_path):
    found = saved(result, tmp_path)
    assert (found["format"], found["primary"]) == (1, "doubly_robust")
    assert found["sites"]["b"].items() >= {"rows": 200, "excluded": 18}.items()
    for effects in (found["effects"], *found["site_effects"].values()):
        assert list(effects) == ["crude", "causalrff", "doubly_robust"]
        assert set(effects["crude"]) >= {"estimate", "std_error", "ci_low", "ci_high", "rows"}
    tables = "arms ratios subgroups baseline balance overlap missing exclusions transfer rounds"
    assert all(found[key] for key in tables.split())
    manifest = found["manifest"]
    assert manifest["plan_hash"] == result.results.study.plan_hash
    assert (
        0 < manifest["sent"]["a"]["replies"] <= sum(manifest["stages"].values()) == found["rounds"]
    )


def test_the_page_has_every_section_with_the_warnings_first(result):
    page = render_page(result.results)
    sections = "warnings answer effects sites patients baseline missing-outcomes balance overlap"
    sections += " e-value modifiers transfer peers convergence methods manifest"
    places = [page.index(f'id="{name}"') for name in sections.split()]
    assert places == sorted(places)
    found = result.effects["doubly_robust"]
    interval = f"95% CI {100 * found.ci_low:.1f} to {100 * found.ci_high:.1f})"
    assert f"{100 * found.estimate:.1f} percentage points higher" in page and interval in page


def test_the_tables_hold_the_numbers_of_the_results(result, tmp_path):
    result.save(tmp_path)
    for row in rows(tmp_path / "site_effects.csv"):
        expected = result.site_effects[row["site"]][row["estimator"]]
        assert float(row["estimate"]) == expected.estimate
        assert row["ci_low"] == ("" if expected.ci_low is None else str(expected.ci_low))
    assert float(rows(tmp_path / "transfer.csv")[0]["c"]) == result.results.transfer.factors[0][2]
    assert {"reason": "missing treatment", "site": "b", "rows": "18"} in rows(
        tmp_path / "exclusions.csv"
    )


def test_names_stay_text_in_the_page_which_fetches_nothing(hostile):
    text = (hostile / "report.html").read_text("utf-8")
    page = Page(text)
    assert not page.tags & {"script", "img", "link", "iframe", "object", "a"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert not re.search(r"url\(|@import|https?:", text)
    for name in (SCRIPT, FORMULA, ATTRIBUTE, "{{ 7 * 7 }}", "</svg><script>"):
        assert name in page.text


def test_names_stay_text_in_the_tables(hostile):
    cells = {
        cell
        for path in hostile.glob("*.csv")
        for row in rows(path)
        for cell in (*row, *row.values())
    }
    assert {SCRIPT, f"'{FORMULA}", "'@SUM(1)", "'-1+1"} <= cells
    assert not [cell for cell in cells if re.match(r"[=+@]|-(?![\d.e-]+$)", cell)]


@pytest.mark.slow
def test_a_browser_finds_the_plots_and_no_script(hostile, tmp_path):
    command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path}", "--dump-dom", (hostile / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert {"svg", "polygon", "polyline", "circle"} <= page.tags
    assert not page.tags & {"script", "img"}
    assert SCRIPT in page.text


def test_a_saved_result_loads_whole(result, tmp_path):
    result.save(tmp_path)
    loaded, patients = causalrff.load(tmp_path), site(9, 5).covariates
    assert loaded.results == result.results
    assert np.array_equal(*(each.model.predict(patients, "a").effect for each in (loaded, result)))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b"\xff\x00{"), "is not a study's results"),
        (lambda path: path.write_text('{"format": 1}'), "study: Field required"),
        (lambda path: path.write_text('{"format": 2}'), "has format 2"),
        (lambda path: path.write_text(path.read_text().replace('"test"', '"x"')), "different"),
    ],
)
def test_a_damaged_folder_is_refused_in_words(result, tmp_path, damage, cause):
    result.save(tmp_path)
    damage(tmp_path / "results.json")
    with pytest.raises(causalrff.InputError, match=cause):
        causalrff.load(tmp_path)


def test_saving_replaces_earlier_results_but_not_somebodys_data(result, tmp_path):
    (tmp_path / "baseline.csv").write_text("mine")
    with pytest.raises(causalrff.InputError, match=r"baseline\.csv"):
        result.save(tmp_path)
    assert (tmp_path / "baseline.csv").read_text() == "mine"
    result.save(tmp_path / "out")
    Result(result.results.model_copy(update={"subgroups": []}), result.model).save(tmp_path / "out")
    assert not (tmp_path / "out" / "subgroups.csv").exists()


def test_saving_onto_a_file_is_refused_in_words(result, tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "inside"):
        with pytest.raises(causalrff.InputError, match="is a file"):
            result.save(folder)


def test_numbered_sites_are_printed_in_the_order_of_their_numbers(capsys):
    results = run(plan(), dict(zip(["1", "2", "10"], sites().values(), strict=True))).results
    print_summary(results)
    *_, second, tenth = capsys.readouterr().out.splitlines()
    ten = results.transfer.factors[1]
    assert second.startswith("(2) 2 ")
    assert tenth.split() == ["(3)", "10", f"{ten[0]:.2f}", f"{ten[2]:.2f}", "1.00"]


def test_results_with_no_optional_table_say_what_is_absent(result, tmp_path, capsys):
    required = {k: v for k, v in result.results if Results.model_fields[k].is_required()}
    required["effects"] = result.effects | {"crude": Estimate()}
    privacy = PrivacySpent(epsilon=3, delta=1e-6, split={"the scores": 0.25})
    absent = [Absence(what="The baseline table", why="It would spend the budget.")]
    bare = Results(**required, privacy=privacy, absent=absent)
    saved(Result(bare, result.model), tmp_path)
    print_summary(bare)
    for text in (Page((tmp_path / "report.html").read_text()).text, capsys.readouterr().out):
        assert all(part in text for part in ("1e-06", "the scores", "25%", "would spend the"))


def test_the_summary_puts_warnings_above_effects_and_transfer_factors(result, capsys):
    print_summary(result.results)
    text = capsys.readouterr().out
    effect = f"{result.effects['doubly_robust'].estimate:+.3f}"
    factor = f"1.00  {result.results.transfer.factors[0][1]:.2f}"
    assert 0 == text.index("Warning (") < text.index(effect) < text.index(factor)


def test_hundreds_of_sites_make_a_short_page_and_whole_tables(result, tmp_path, capsys):
    results, names = result.results, [f"hospital {number}" for number in range(466)]

    def copied(table):
        return dict.fromkeys(names, table["a"])

    many = results.model_copy(
        update={
            "missing_outcomes": None,
            "sites": copied(results.sites),
            "site_baseline": [
                line.model_copy(update={"sites": copied(line.sites)})
                for line in results.site_baseline
            ],
            "site_effects": copied(results.site_effects),
            "manifest": results.manifest.model_copy(update={"sent": copied(results.manifest.sent)}),
            "transfer": transfer(tuple(names), np.arange(466) % 2, np.array([0.9, 0.4]), 0.5),
        }
    )
    Result(many, result.model).save(tmp_path)
    print_summary(many)
    page = (tmp_path / "report.html").read_text()
    assert len(page) < 250_000 and "40 largest of 466" in page and "funnel" in page
    assert len(rows(tmp_path / "sites.csv")) == 466
    assert [row["within"] for row in rows(tmp_path / "transfer.csv")] == ["0.9", "0.4"]
    assert len(rows(tmp_path / "peer_groups.csv")) == 466 and not many.transfer.factors
    summary = capsys.readouterr().out
    assert len(summary.splitlines()) < 60 and "From 0.30 to 0.90, in 2 peer groups" in summary
    assert len(json.loads((tmp_path / "results.json").read_text())["sites"]) == 466

    groups = np.minimum(np.arange(466), 399)  # the last is the only one with several sites
    apart = many.model_copy(update={"transfer": transfer(tuple(names), groups, np.ones(400), 0.5)})
    Result(apart, result.model).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "40 largest of 400 groups" in page and "<tr><td>400</td>" in page
    assert (tmp_path / "transfer.csv").stat().st_size < 10_000


def test_the_heat_map_puts_families_side_by_side():
    family = np.array([0, 1, 2, 0, 1, 2])
    factors = np.where(family[:, None] == family, 0.9, 0.1).tolist()
    order = alike_together(TransferFactors(sites=list("abcdef"), factors=factors))
    assert sorted(order) == list(range(6))
    assert np.count_nonzero(np.diff(family[order])) == 2


def test_an_axis_has_round_ticks_at_their_places():
    assert Axis(-0.01, 0.03, 100).ticks(4) == [
        (at, str(label)) for at, label in zip(range(0, 101, 25), range(-1, 4), strict=True)
    ]
