"""A coordinator that asks odd things gets noise or a refusal. It is a double, in this process."""

from dataclasses import replace

import numpy as np
import pytest

from causalrff.client.site.plan_text import describe_plan
from causalrff.client.site.policy import Policy
from causalrff.common.errors import SiteError
from causalrff.common.kernels.terms import Factor, Shape, Term, Terms
from causalrff.common.queries.candidates import Candidates
from causalrff.common.queries.cells import CELLS, CellRequest
from causalrff.common.queries.describe import DESCRIBE, SharedInputs
from causalrff.common.queries.fit import FIT, NewtonPath, NewtonStep, Wanted
from causalrff.common.queries.ranks import RANKS
from causalrff.common.queries.signature import SIGNATURE
from causalrff.common.queries.tune import TUNE
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation
from tests.promise.clinics import STAGE, cohorts, plan


class Reached(Exception):
    pass


class HonestUntil(MemoryFederation):
    """An honest run of a `study` at some `sites`, up to its first request for a `query`."""

    def __init__(self, query, study, sites):
        super().__init__(study, sites, Policy())
        self._name = query.name
        with pytest.raises(Reached):
            estimate(self, lambda *_: None)

    def ask(self, query, requests):
        if query.name == self._name:
            self._name, self.request = None, requests["a"]
            raise Reached
        return super().ask(query, requests)

    def refusal(self, query, request):
        with pytest.raises(SiteError) as caught:
            self.ask(query, {"a": request})
        return str(caught.value.__cause__)


class Paused(HonestUntil):
    """With one patient at stage III."""

    def __init__(self, query):
        study = plan()
        sites = cohorts(study)
        sites["a"].covariates[0, STAGE] = 2
        super().__init__(query, study, sites)


def is_noise(replies):
    """Whether the sum of these masked counts is nowhere near any count."""
    total = np.sum([reply.words for reply in replies.values()], axis=0)
    return np.mean(np.abs(total.astype(float)) > 2**40) > 0.99


def test_a_total_that_leaves_a_site_out_is_noise():
    run = Paused(RANKS)
    replies = run.ask(RANKS, dict.fromkeys("abc", run.request))
    assert not is_noise(replies)
    assert all(is_noise({s: replies[s] for s in sites}) for sites in ("a", "ab", "ac", "bc"))


def test_a_total_of_different_requests_is_noise():
    run = Paused(RANKS)
    other = replace(run.request, edges=run.request.edges * 2)
    assert is_noise(run.ask(RANKS, {"a": run.request, "b": other, "c": other}))


def test_a_site_s_own_counts_cannot_be_asked_for_as_a_total_of_one():
    run = Paused(CELLS)
    assert "stay at the site" in run.refusal(CELLS, replace(run.request, sites=np.array([0])))


def test_a_false_total_is_refused():
    run = Paused(DESCRIBE)
    vote = run.request.clearance
    padded = replace(vote.claim.total, sizes=vote.claim.total.sizes + 10)
    false = SharedInputs(replace(vote, claim=replace(vote.claim, total=padded)))
    assert "not the true one" in run.refusal(DESCRIBE, false)


def test_an_ignored_vote_is_refused():
    run = Paused(DESCRIBE)
    vote = run.request.clearance
    assert vote.rare_inputs.any()
    ignoring = SharedInputs(replace(vote, flags=0 * vote.flags))
    assert "small cell" in run.refusal(DESCRIBE, ignoring)


def test_a_rare_level_cannot_be_counted_within_a_term():
    run = Paused(DESCRIBE)
    vote = run.request.clearance
    rare = Term(0, (Factor(int(np.argmax(vote.rare_inputs)), Shape.ABOVE, 0),))
    new = Candidates(Terms.of([rare]), np.array([0]))
    request = CellRequest(vote.layout, np.arange(3), Candidates.joined([]), new, vote)
    assert "small cell" in run.refusal(CELLS, request)
    assert "not the study's vote" in run.refusal(CELLS, replace(request, shared=None))


def test_the_features_cannot_change_within_a_run():
    run = Paused(SIGNATURE)
    run.ask(SIGNATURE, {"a": run.request})
    tuned = run.request.kernels.tuned
    kernels = replace(run.request.kernels, tuned=replace(tuned, parameters=0.9 * tuned.parameters))
    assert "already fixed" in run.refusal(SIGNATURE, replace(run.request, kernels=kernels))


def test_the_group_cannot_change_within_a_run():
    run = Paused(FIT)
    run.ask(FIT, {"a": run.request})
    group = run.request.state.pool.group
    pair = CellRequest.on_inputs(group.kernels.layout, (0, 1))
    assert "already fixed its peer group" in run.refusal(CELLS, pair)


def test_more_weights_than_the_rows_cover_are_refused():
    run = Paused(FIT)
    state = run.request.state
    path = NewtonPath((NewtonStep(np.zeros(0, np.int64), np.zeros(240 // 3 + 1)),))
    longer = replace(run.request, state=replace(state, paths=(path,) * len(state.paths)))
    assert "wrong shape" in run.refusal(FIT, longer)


def test_a_small_study_gives_no_further_sums_by_a_rough_step():
    run = Paused(FIT)
    rough = replace(run.request, wanted=np.full(len(run.request.wanted), Wanted.LEADING))
    assert "no shortcut" in run.refusal(FIT, rough)


def test_a_query_cannot_be_asked_without_end():
    run = Paused(TUNE)
    requests = [replace(run.request, parameters=run.request.parameters * k / 20) for k in range(13)]
    for request in requests[:-1]:
        run.ask(TUNE, {"a": request})
    assert "allows 12" in run.refusal(TUNE, requests[-1])


@pytest.mark.parametrize(
    ("sites", "words"), [("a", "only site"), ("ab", "group of one"), ("abc", "group of one")]
)
def test_a_steward_is_told_when_totals_may_be_the_site_s_own(sites, words):
    assert words in " ".join(describe_plan(plan(sites=list(sites))).split())
