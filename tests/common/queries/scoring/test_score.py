"""What leaves a site after the fit keeps the cell rules, whatever a coordinator asks."""

from dataclasses import replace

import numpy as np
import pytest

from causalrff.common.errors import SiteError
from causalrff.common.queries.catalogue import own_figures
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.columns import ReportedColumns
from causalrff.common.queries.scoring.score import SCORE, SITE_SCORE, ScoreRequest
from tests.server.pipeline.overheard import Overheard
from tests.server.pipeline.studies import AGE, COVARIATES, STAGE, WEIGHT, plan, site, sites


def own(heard, query):
    return {name: reply for asked, name, reply in heard.own if asked == query}


def numbers(record):
    return np.concatenate([array.ravel() for array in record.arrays().values()])


@pytest.mark.parametrize("transfer", ["learned", "none"])
def test_a_small_site_has_at_most_300_numbers_of_its_own(transfer):
    study = plan(
        covariates=COVARIATES | {f"x{name}": each for name, each in COVARIATES.items()},
        subgroups=["stage"],
        model={"transfer": transfer},
    )
    cohorts = {
        name: replace(each, covariates=np.hstack([each.covariates, site(9, 120).covariates]))
        for name, each in sites(3, 120).items()
    }
    cohorts["a"].outcome[:12] = np.nan
    heard = Overheard(study, cohorts, 5).run()
    sent = [reply for query, name, reply in heard.own if name == "b" and query != "nominate"]
    count = sum(array.size for reply in sent for array in reply.arrays().values())
    assert 150 < count <= own_figures(study, 120) <= 300


@pytest.fixture(scope="module")
def with_tiny_site():
    tiny = replace(site(8, 3), treatment=np.array([0.0, 1, 1]))
    return Overheard(plan(), sites(3) | {"tiny": tiny}, 5).run()


def test_a_site_that_should_hide_sends_zeros_when_asked_all_the_same(with_tiny_site):
    heard = with_tiny_site
    assert list(own(heard, "site_score")) == ["c"]
    hidden = {name: heard.requests["score"][name] for name in ("a", "b", "tiny")}
    assert not any(numbers(reply).any() for reply in heard.each(SITE_SCORE, hidden).values())
    assert [each.sd.max() > 0 for each in own(heard, "profile").values()] == [0, 0, 1, 0]


def test_a_site_is_scored_in_only_one_way(with_tiny_site):
    asked = with_tiny_site.requests["score"]["c"]
    flagged = replace(asked.scoring, flagged=np.array([1, 0, 0, 0]))
    apart = replace(asked.scoring, apart=np.array([1, 0, 0, 0]))
    other_fit = replace(
        asked.final,
        posteriors=tuple(replace(each, shift=each.shift + 1) for each in asked.final.posteriors),
    )
    for request in (
        ScoreRequest(flagged, asked.final),
        ScoreRequest(apart, asked.final),
        ScoreRequest(asked.scoring, other_fit),
    ):
        for query in (SCORE, SITE_SCORE):
            with pytest.raises(SiteError) as refusal:
                with_tiny_site.ask(query, {"c": request})
            assert "already fixed" in str(refusal.value.__cause__)
    # So sites that are told different things get masks that do not cancel.
    assert SCORE.label(ScoreRequest(apart, asked.final)) != SCORE.label(asked)


def test_a_lone_event_is_in_no_own_reply_and_no_remainder():
    cohorts = sites(4, binary=True)
    treated = np.flatnonzero(cohorts["d"].treatment)
    cohorts["d"].outcome[treated] = treated == treated[0]
    heard = Overheard(plan(True), cohorts, 5).run()
    replies = own(heard, "site_score")
    counted = [name for name, each in replies.items() if each.averages.crude.sums[0, 2:].any()]
    assert counted == ["c"]
    assert not replies["d"].averages.adjusted.sums[0, :, 2].any()
    assert heard.results.site_effects["d"]["doubly_robust"].ci_high < 0


def test_few_events_in_a_subgroup_leave_only_its_differences():
    cohorts = sites(binary=True)
    for name, each in cohorts.items():
        cell = np.flatnonzero((each.covariates[:, STAGE] == 2) & (each.treatment == 1))
        each.outcome[cell] = (cell == cell[0]) & (name == "a")
    heard = Overheard(plan(True, subgroups=["smoker", "stage"]), cohorts, 5).run()
    smoker, stage = (each.averages.crude.sums[:, 2:] for each in heard.totals["score"].subgroups)
    assert smoker.any() and not stage.any()
    assert heard.results.subgroups[-1].effects["doubly_robust"].ci_high < 0


def test_a_lone_site_sends_no_small_count_of_a_level_or_a_bin():
    cohort = site(0, 400)
    cohort.covariates[:, STAGE] = np.where(np.arange(400) < 2, 2, cohort.covariates[:, STAGE] > 0)
    cohort.covariates[:3, WEIGHT] = np.nan
    total = Overheard(plan(subgroups=["stage"]), {"a": cohort}, 5).run().totals["score"]
    arms, classes = total.averages.rows[0, 0], total.subgroups[0].averages.rows[:, 0]
    counts = [
        total.histogram,
        classes,
        arms - classes.sum(axis=0),
        arms[:, None] - total.baseline[0],
    ]
    counts += [total.balance.sums[0, :, 3:]]
    assert not np.isin(np.concatenate([each.ravel() for each in counts]), [1, 2, 3, 4]).any()
    assert classes[:2].sum() >= 390


def test_no_covariates_sum_holds_an_extreme_value_or_a_few_patients(with_tiny_site):
    basis, study = with_tiny_site.requests["profile"]["a"], with_tiny_site.study

    def moments(column, values):
        cohort = site(0)
        cohort.covariates[: len(values), column] = values
        return ReportedColumns(Rows(study, cohort, "a"), basis).moments()

    assert np.allclose(moments(AGE, [140]), moments(AGE, [141]))
    assert not np.allclose(moments(AGE, [70]), moments(AGE, [71]))
    assert not moments(WEIGHT, [np.nan] * 197)[:, :, 1].any()
    assert not moments(WEIGHT, [70, 90, *[75] * 198])[:, int(site(0).treatment[0]), 1].any()
