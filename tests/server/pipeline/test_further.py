"""Secondary outcomes and negative controls, from a plan to its report."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.further_outcomes import hospitals, plan, summary, truths
from causalrff.api import Result
from causalrff.cli.summary import print_summary
from causalrff.report.wording import answer
from causalrff.simulation.memory import run_cohorts
from tests.server.pipeline.studies import holds, run, saved, warnings

STUDY = plan(True, 1)


def test_each_type_finds_its_truth_and_leaves_the_primary_effect_alone(tmp_path, capsys):
    sites = hospitals(STUDY, 1)
    result = run(STUDY, sites, min_cell=5)
    alone = run(plan(False, 0), {s: replace(c, further=()) for s, c in sites.items()}, min_cell=5)
    assert result.effects == alone.effects
    assert result.results.rounds == alone.results.rounds + 3
    for each in result.results.secondary:
        assert abs(each.effect.estimate - truths()[each.name]) < 3 * each.effect.std_error
        assert each.p_value <= each.holm_p_value <= 3 * each.p_value
    stored = saved(result, tmp_path)
    assert [each["name"] for each in stored["secondary"]] == list(truths())
    assert stored["negative_controls"][0]["effect"]["rows"] == 600
    assert stored["calibrated"] is None
    assert "risk by 365 days" in (tmp_path / "report.html").read_text()
    assert result.tables["secondary"]["holm_p_value"].max() < 1
    print_summary(result.results)
    assert "Holm's p" in capsys.readouterr().out


def test_an_event_has_the_risks_that_it_would_have_as_the_primary_outcome(tmp_path):
    sites = hospitals(STUDY, 5, rows=600)
    wanted = [each.model_copy(update={"better": "lower"}) for each in STUDY.secondary]
    result = run(STUDY.model_copy(update={"secondary": tuple(wanted)}), sites, min_cell=5)
    pressure, bleeding, relapse = result.results.secondary
    assert (pressure.risks, pressure.risk_ratio) == (None, None)
    own = {site: replace(c, outcome=c.further[2].outcome, further=()) for site, c in sites.items()}
    alone = run(plan(False, 0, outcome={"column": "bled", "type": "binary"}), own).results
    expected = alone.ratios["risk_ratio"]["doubly_robust"]
    found = bleeding.risk_ratio
    assert abs(np.log(found.estimate / expected.estimate)) < expected.std_error / 2
    assert found.std_error == pytest.approx(expected.std_error, rel=0.15)
    control, treated = (relapse.risks[arm].estimate for arm in ("control", "treated"))
    assert relapse.effect.estimate == pytest.approx(treated - control)
    assert relapse.risk_ratio.estimate == pytest.approx(treated / control)
    for each in result.results.secondary:
        assert each.favours == ("treated" if truths()[each.name] < 0 else "control")
    saved(result, tmp_path)
    assert result.tables["secondary"]["risk_ratio"].to_list()[:2] == [None, found.estimate]
    assert "favours treated" in (tmp_path / "report.html").read_text()


def test_controls_show_a_hidden_cause_and_calibrate_for_it(tmp_path):
    study = plan(False, 10)
    result = Result(*run_cohorts(study, hospitals(study, 2, hidden=True)))
    found = result.results
    assert not holds(found.effects["doubly_robust"], 1)
    assert holds(found.calibrated, 1)
    assert "of the 10 negative controls show an effect" in answer(found)
    assert "calibrated by the negative controls" in answer(found)
    assert "control_shows_effect" in warnings(result)
    assert saved(result, tmp_path)["calibrated"]["ci_low"] == found.calibrated.ci_low


def test_a_site_without_an_outcome_and_a_constant_one_are_said(tmp_path):
    sites = hospitals(STUDY, 3)
    sites["a"].further[1].outcome[:] = np.nan
    sites["b"].further[3].time[:] = np.minimum(sites["b"].further[3].time, 100)
    for each in sites.values():
        each.further[2].outcome[:] = 0
    result = run(STUDY, sites, min_cell=5)
    pressure, bleeding, relapse = result.results.secondary
    assert (pressure.sites, pressure.effect.rows, relapse.sites) == (2, 400, 2)
    assert (bleeding.effect.note, bleeding.holm_p_value) == ("it does not vary", None)
    assert "bleeding" in warnings(result)["outcome_without_effect"]
    assert "relapse" in warnings(result)["outcome_lacks_sites"]
    saved(result, tmp_path)


@pytest.mark.slow
def test_a_row_that_is_given_twice_in_its_cluster_counts_once():
    sites = hospitals(STUDY, 4)

    def twice(cohort):
        names = ("covariates", "treatment", "outcome", "time")
        columns = {n: a.repeat(2, 0) for n in names if (a := getattr(cohort, n)) is not None}
        further = tuple(map(twice, cohort.further))
        return replace(cohort, **columns, further=further, cluster=np.arange(200).repeat(2))

    doubled = run(plan(True, 1, cluster="patient"), {s: twice(c) for s, c in sites.items()})
    for one, two in zip(
        run(STUDY, sites).results.secondary, doubled.results.secondary, strict=True
    ):
        assert two.effect.std_error == pytest.approx(one.effect.std_error, rel=0.15)


@pytest.mark.slow
def test_over_many_studies_each_type_is_unbiased_and_covered():
    found = [run_cohorts(STUDY, hospitals(STUDY, seed))[0] for seed in range(100, 120)]
    for at, truth in enumerate(truths().values()):
        bias, coverage = summary([each.secondary[at].effect for each in found], truth)
        assert abs(bias) < 0.5
        assert coverage >= 0.85  # of 20 studies, a true 95% falls short once in 60 times
