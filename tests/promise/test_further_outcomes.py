"""The cell rules hold for each outcome of a plan, and between its outcomes."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.further_outcomes import hospitals, plan
from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.blind import blind
from causalrff.common.queries.further import used
from causalrff.common.queries.further.cells import OUTCOME_CELLS, OUTCOME_VOTE
from causalrff.common.queries.further.score import OUTCOME_SCORE
from causalrff.common.results.blinding import Blinding
from causalrff.server.pipeline.blinding import now
from tests.promise.test_blinding import Recorded

KINDS = {"rare": "binary", "event": "binary", "opposite": "binary"}
KINDS |= dict.fromkeys(("capped", "flat", "gappy"), "continuous")
STUDY = plan(False, 0, secondary=[{"name": n, "column": n, "type": t} for n, t in KINDS.items()])


def near_copies(names):
    sites = {name: hospitals(plan(False, 0), 5)[name] for name in names}
    for name, each in sites.items():
        lone = (np.arange(200) == 7) & (name == "a")
        event = each.outcome > 0.5
        columns = [lone, event, ~event ^ lone, 2.2 * each.outcome + 32 + 9 * lone, 3.0 + lone]
        columns.append(np.where(lone, np.nan, each.outcome))
        further = tuple(replace(each, outcome=column * 1.0) for column in columns)
        sites[name] = replace(each, further=further)
    return sites


def test_a_rare_event_does_not_withhold_the_measurements_after_it():
    sites, random = near_copies("abc"), np.random.default_rng(0)
    for name, each in sites.items():
        *earlier, last = each.further
        sites[name] = replace(each, further=(*earlier, replace(last, outcome=random.random(200))))
    sites["a"].further[0].outcome[:] = np.arange(200) < 3
    assert Recorded(sites, STUDY).run().secondary[-1].effect.estimate is not None


@pytest.mark.parametrize("names", ["abc", "a"])
def test_no_sum_leaves_of_an_outcome_that_one_patient_sets_apart(names):
    federation = Recorded(near_copies(names), STUDY)
    found = {each.name: each.effect for each in federation.run().secondary}
    assert [name for name in KINDS if found[name].estimate is not None] == ["event", "gappy"]
    assert all("the rest" in found[name].note for name in ("rare", "flat"))
    assert all("another outcome" in found[name].note for name in ("opposite", "capped"))
    (heard,) = (values for query, _, values in federation.heard if query == "outcome_score")
    sent = {int(name.split(".")[0][-1]) for name, values in heard.items() if np.any(values)}
    assert sent == {1, 5}
    # The one patient who lacks the last outcome takes four others along.
    assert np.sum(heard["outcomes#5.units"]) == 200 * len(names) - 5

    cleared = federation.requests[OUTCOME_SCORE.name]["a"]
    assert "small cell" in federation.refusal(
        OUTCOME_SCORE, replace(cleared, flags=0 * cleared.flags)
    )
    claim = cleared.claim
    if claim.total:
        false = replace(claim, total=replace(claim.total, events=claim.total.events + 50))
        assert "not the true one" in federation.refusal(OUTCOME_VOTE, false)
        assert "are missing" in federation.refusal(OUTCOME_VOTE, replace(claim, total=None))
    else:
        assert "stay at the site" in federation.refusal(OUTCOME_CELLS, claim.request)


def test_no_two_sets_of_rows_differ_by_a_few():
    random = np.random.default_rng(0)
    for _ in range(100):
        arm, sets = np.arange(80) % 2, [np.zeros(80, bool), np.ones(80, bool)]
        for share in random.choice([0, 0.02, 0.1, 0.95], 6):
            known = random.random(80) >= share
            sets.append(used.kept_apart(known, sets, arm, random.permutation(80), 5))
            assert not np.any(sets[-1] & ~known)
        differ = np.array(sets)[:, None] != np.array(sets)
        assert not is_small(differ @ np.eye(2)[arm], 5).any()


def test_a_blinded_study_shows_its_controls_and_nothing_of_the_other_outcomes(monkeypatch):
    study = plan(True, 1, blinded=True)
    sites = hospitals(study, 6)
    for each in sites.values():
        each.further[0].outcome[:3] = np.nan
    others = {
        site: replace(
            each,
            outcome=each.outcome[::-1],
            further=(
                each.further[0],
                *(replace(c, outcome=c.outcome[::-1]) for c in each.further[1:]),
            ),
        )
        for site, each in sites.items()
    }
    first, second = Recorded(sites, study), Recorded(others, study)
    (control,) = first.diagnose().negative_controls
    assert control.effect.ci_low < 0 < control.effect.ci_high
    second.diagnose()
    np.testing.assert_equal(first.heard, second.heard)
    early = first.requests[blind(OUTCOME_SCORE).name]["a"]
    assert "out of turn" in first.refusal(OUTCOME_SCORE, early)

    # Both steps drop the same rows of a control, or its two sums would differ by a few.
    kept, find = {}, used._used_rows

    def noted(rows, request):
        found = find(rows, request)
        kept.setdefault(rows.site, []).append(found.further[0])
        return found

    monkeypatch.setattr(used, "_used_rows", noted)
    whole = Recorded(sites, study).run(lambda found: Blinding(diagnostics=found, unblinded=now()))
    for before, after in kept.values():
        assert np.array_equal(before, after)
        assert np.sum(~before) >= 5
    plain = Recorded(sites, plan(True, 1)).run()
    assert (whole.secondary, whole.negative_controls) == (plain.secondary, plain.negative_controls)
