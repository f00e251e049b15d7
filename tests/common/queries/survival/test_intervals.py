"""The cell rules for time, against our coordinator and against one that asks odd things."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.survival_worlds import HORIZON, SURVIVAL_WORLDS
from causalrff.common.errors import RunError
from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.survival.exposure import Exposure, lent_times, shared_out
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.queries.survival.life_table import LIFE_TABLE, Cuts, exits, rounded
from causalrff.common.results.estimates import WITHHELD
from causalrff.common.study.cohort import CENSORED, EVENT
from causalrff.server.pipeline.census import take_census
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.intervals import cut_time
from causalrff.server.pipeline.ranks import rank_columns
from causalrff.server.pipeline.session import Session
from tests.server.pipeline.overheard import Overheard

WORLD = SURVIVAL_WORLDS["competing"]


def federation(cohorts, world=WORLD):
    study = world.study(model={"frequencies": 8})
    none = (0,) * len(study.exclusion_reasons)
    return Overheard(study, {s: replace(c, excluded=none) for s, c in cohorts.items()}, min_cell=5)


@contextmanager
def refused(why):
    with pytest.raises(RunError, match="refused") as caught:
        yield
    assert why in str(caught.value.__cause__)


def begun(cohorts, world=WORLD):
    """A session after its intervals, its census, those intervals, and each site's rows."""
    session = Session(federation(cohorts, world), lambda *_: None)
    census = take_census(session)
    rows = [Rows(session.study, each, site, min_cell=5) for site, each in cohorts.items()]
    return session, census, cut_time(session, census.roster), rows


@pytest.mark.parametrize("sizes", [[900, 120], [200] * 3, [400]])
def test_no_interval_has_few_events_or_exits_even_without_any_one_site(sizes):
    _, _, intervals, rows = begun(WORLD.draw(0, sizes))
    own = np.array([exits(each, intervals.cuts.ends) for each in rows])
    views = np.vstack([own.sum(axis=0)[None], own.sum(axis=0) - own])
    assert len(intervals.kept) > 1
    assert not is_small([views[:, EVENT], views.sum(axis=1)], 5).any()


def test_a_site_refuses_an_ignored_vote_a_false_total_and_a_time_that_is_not_round():
    cohorts = WORLD.draw(0, [900, 120])
    session, census, intervals, _ = begun(cohorts)
    claim = intervals.claim
    assert len(intervals.kept) < len(claim.cuts.times)
    inflated = replace(claim, total=replace(claim.total, exits=claim.total.exits + 20))
    for odd in (claim, inflated):
        layout = rank_columns(session, census, Intervals(odd, np.arange(len(claim.cuts.times))))
        with refused("few patients" if odd is claim else "not the true one"):
            describe(session, census, layout)
    with refused("not a round one"):
        session.total(
            LIFE_TABLE, Cuts(census.roster, np.array([cohorts["site000"].time[0], HORIZON]))
        )


def test_a_lone_site_sends_no_small_count():
    heard = federation(WORLD.draw(1, [250])).run()
    for table in (heard.totals["times"], heard.totals["life_table"], heard.totals["curves"].table):
        assert table.exits.any() and not is_small(table.exits, 5).any()


def test_rounded_counts_are_never_small_and_are_right_on_average():
    class Site:
        def __init__(self, seed):
            self.random = lambda purpose: np.random.default_rng(seed)

    counts = np.array([[[1, 0, 2, 0, 0], [3, 4, 1, 3, 2], [9, 0, 0, 1, 0]]])
    found = np.array([rounded(Site(seed), counts, 5) for seed in range(1000)])
    assert found.min() == 0 and not is_small(found, 5).any()
    assert found.mean(axis=0) == pytest.approx(counts, abs=0.3)


def test_with_few_events_their_times_reach_no_sum_before_the_scores_and_no_curve_is_given():
    def heard(day):
        cohorts = WORLD.draw(2, [150, 150])
        for cohort in cohorts.values():
            cohort.outcome[:], cohort.time[:] = CENSORED, 400
            cohort.outcome[:2], cohort.time[:2] = EVENT, day
        return federation(cohorts).run()

    early, late = heard(17.0), heard(290.0)
    assert early.totals["levels"].plain == pytest.approx(late.totals["levels"].plain)
    assert not any(array.any() for array in early.totals["curves"].arrays().values())
    found = early.results.survival
    assert not found.curves and not found.crude_curves
    assert found.restricted_mean.note == found.hazard_ratio.note == WITHHELD
    assert early.results.effects["doubly_robust"].estimate is not None


def test_a_few_who_are_censored_stand_out_in_no_target_and_no_time():
    cohort = WORLD.draw(3, [100])["site000"]
    cohort.outcome[:], cohort.time[:], cohort.time[:2] = CENSORED, 400, 30
    rows = Rows(WORLD.study(sites=["a"]), cohort, "a")
    targets = shared_out(rows, 1.0 * (rows.cohort.ending == CENSORED), 5)
    assert targets.sum() == pytest.approx(2)
    assert not is_small(np.bincount(cohort.treatment.astype(int), targets > 0), 5).any()
    assert np.all(lent_times(rows, 5) == 1)


def test_the_exposure_leaves_a_strong_slope_whole():
    world = replace(SURVIVAL_WORLDS["linear"], baseline=lambda x: 1.5 * x[0], effect=lambda x: 0)
    world = replace(world, logit=lambda x: 0 * x[0])
    _, _, intervals, (rows,) = begun(world.draw(0, [4000]), world)
    exposure, at = Exposure(rows, intervals, EVENT), np.arange(rows.count)
    design = np.column_stack([np.ones(rows.count), rows.cohort.covariates[:, 0]])
    path = np.zeros((rows.count, 0))
    for _ in range(6):
        found = exposure.linearise(path, rows.cohort.outcome, at)
        weighted = design.T * found.weights
        weights = np.linalg.solve(weighted @ design, weighted @ found.responses)
        path = np.column_stack([path, design @ weights])
    assert weights[1] / intervals.share(EVENT) ** 0.5 == pytest.approx(1.5, abs=0.1)
