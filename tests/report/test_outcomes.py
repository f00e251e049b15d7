"""All wording that depends on the outcome's type comes from one table."""

import re
from pathlib import Path

import pytest

import causalrff
from causalrff.cli.summary import print_summary
from causalrff.common.results import Caution
from causalrff.report import outcomes
from causalrff.report.page import render_page
from causalrff.report.wording import answer

RELEASED = Path(__file__).parents[1] / "released/format1/results"


def shown(name, capsys):
    results = causalrff.load(RELEASED / name).results
    print_summary(results)
    return render_page(results), " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("name", "own", "foreign"),
    [
        ("binary", ["the risk of status = dead", "Risk difference"], "Mean difference|mean of"),
        ("continuous", ["the mean of days", "Mean difference"], "Risk |Odds|percentage points"),
    ],
)
def test_each_type_of_outcome_has_its_own_words(capsys, name, own, foreign):
    for text in shown(name, capsys):
        assert all(words in text for words in own) and not re.search(foreign, text)


def test_one_entry_in_the_table_changes_every_word_and_unit(capsys, monkeypatch):
    rate = outcomes.OutcomeWording(
        subject="the rate of death",
        level="Rate",
        difference="Rate difference",
        unit="per 1,000",
        factor=1000,
        spoken_unit="per 1,000",
    )
    monkeypatch.setitem(outcomes._BY_TYPE, "binary", lambda results: rate)
    effect = causalrff.load(RELEASED / "binary").effects["doubly_robust"].estimate
    for text in shown("binary", capsys):
        assert f"{abs(1000 * effect):.0f} per 1,000" in text and "Rate difference" in text
        assert not re.search("Risk difference|Risk if|Risk, %|risk of|percentage points", text)


def test_the_answer_does_not_claim_a_site_that_has_one_arm():
    results = causalrff.load(RELEASED / "binary").results
    assert " patients at 2 sites, " in answer(results)
    warned = results.model_copy(update={"warnings": [Caution(code="one_arm_site", message="")]})
    assert " patients at those of the 2 sites that had both arms, " in answer(warned)
