"""Before unblinding, nothing that a coordinator hears depends on any outcome."""

from dataclasses import replace

import numpy as np
import pytest

from causalrff.client.site.policy import Policy
from causalrff.common.errors import SiteError
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.blind import UNBLIND, blind
from causalrff.common.queries.catalogue import own_figures
from causalrff.common.queries.cells import CELLS, CellRequest
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.tally import TALLY
from causalrff.common.results.blinding import Blinding
from causalrff.server.pipeline import ranks
from causalrff.server.pipeline.blinding import StillBlinded, now
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation
from causalrff.simulation.transcript import Transcribed
from tests.promise.clinics import cohorts, plan
from tests.server.service.tiny import assert_same

STUDY = plan().model_copy(update={"blinded": True})


class Recorded(MemoryFederation):
    def __init__(self, sites, study=STUDY, policy=None):
        super().__init__(study, sites, policy or Policy())
        self.heard, self.requests, self.replies = [], {}, {}

    def ask(self, query, requests):
        replies = super().ask(query, requests)
        self.requests[query.name], self.replies[query.name] = requests, replies
        return replies

    def run(self, *unblind):
        return estimate(Transcribed(self, self.heard), lambda *_: None, *unblind)[0]

    def diagnose(self):
        with pytest.raises(StillBlinded) as stop:
            self.run()
        return stop.value.diagnostics

    def refusal(self, query, request):
        with pytest.raises(SiteError) as refused:
            self.ask(query, {"a": request})
        return str(refused.value.__cause__)


def test_other_outcomes_change_nothing_that_is_heard():
    sites = cohorts(STUDY)
    for each in sites.values():
        each.outcome[::7] = np.nan
    others = {s: replace(c, outcome=c.outcome**3 + 9 * c.treatment) for s, c in sites.items()}
    first, second = Recorded(sites), Recorded(others)
    assert first.diagnose().missing_outcomes == second.diagnose().missing_outcomes is not None
    assert len(first.heard) > 20
    np.testing.assert_equal(first.heard, second.heard)


def test_sites_keep_the_two_steps_apart():
    sites = Recorded(cohorts(STUDY))
    assert "out of turn" in sites.refusal(CENSUS, Unasked())
    assert "out of turn" in sites.refusal(UNBLIND, Unasked())
    sites.diagnose()
    assert "out of turn" in sites.refusal(CENSUS, Unasked())
    layout = sites.requests["blind_cells"]["a"].layout
    assert "no groups" in sites.refusal(blind(CELLS), CellRequest.on_inputs(layout, (0, 1)))

    sites.ask(UNBLIND, {"a": Unasked()})
    assert "out of turn" in sites.refusal(blind(CELLS), CellRequest.on_inputs(layout, (0,)))
    assert blind(TALLY).label(layout.roster) != TALLY.label(layout.roster)  # and so the masks


def test_the_second_step_cannot_have_other_inputs(monkeypatch):
    def unblind(seen):
        used = ranks._informative
        monkeypatch.setattr(ranks, "_informative", lambda *given: used(*given)[:-1])
        return Blinding(diagnostics=seen, unblinded=now())

    with pytest.raises(SiteError) as refused:
        Recorded(cohorts(STUDY)).run(unblind)
    assert "already fixed its covariates' scales" in str(refused.value.__cause__)


@pytest.mark.slow
def test_blinding_changes_no_result_and_few_numbers_are_a_site_s_own():
    sites = Recorded(cohorts(STUDY))
    found = sites.run(lambda seen: Blinding(diagnostics=seen, unblinded=now()))
    expected = Recorded(cohorts(STUDY), plan()).run()
    differ = {"study", "manifest", "rounds", "blinding", "site_baseline"}
    assert found.model_dump(exclude=differ) == expected.model_dump(exclude=differ)
    for pair in zip(found.site_baseline, expected.site_baseline, strict=True):
        assert_same(*pair)  # the first step adds up the same rows in another order
    seen = found.blinding.diagnostics
    assert seen.sites == found.sites
    for early, late in zip(seen.balance, found.balance, strict=True):
        assert early.before == pytest.approx(late.before, abs=1e-6)
        assert early.after == pytest.approx(late.after, abs=0.1)

    own = [arrays for query, among, arrays in sites.heard if among == ["a"] and query != "nominate"]
    count = sum(array.size for arrays in own for array in arrays.values())
    assert count <= own_figures(STUDY, 120) <= 300
