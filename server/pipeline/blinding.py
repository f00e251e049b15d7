"""A blinded study's first step: the usual stages, on rows without outcomes, up to the checks."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import numpy as np

from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import OwnQuery, ReplyT, RequestT, SummedQuery, Unasked
from causalrff.common.queries.blind import UNBLIND, blind
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.ranks import Layout
from causalrff.common.records import RecordT
from causalrff.common.results.blinding import Blinding, Diagnostics
from causalrff.common.study.blind import blind_study
from causalrff.server.pipeline.allocation import check_counts
from causalrff.server.pipeline.census import Census, take_census
from causalrff.server.pipeline.codes import ChosenCodes, balance_codes
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.federation import Federation, Total
from causalrff.server.pipeline.fit import Fit, fit
from causalrff.server.pipeline.further import score_further
from causalrff.server.pipeline.infer.codes import with_code_table
from causalrff.server.pipeline.infer.comparisons import joined_diagnostics
from causalrff.server.pipeline.infer.diagnostics import diagnostics
from causalrff.server.pipeline.infer.further import with_controls
from causalrff.server.pipeline.peers import Peers, find_peers
from causalrff.server.pipeline.proxies import Proxies
from causalrff.server.pipeline.ranks import rank_columns
from causalrff.server.pipeline.score import Scores, score
from causalrff.server.pipeline.session import Progress, Session
from causalrff.server.pipeline.tune import Tuning, tune

Unblind = Callable[[Diagnostics], Blinding]
"""Given a study's diagnostics, it returns once the analyst has unblinded the study."""


class StillBlinded(Exception):
    """A rehearsal stopped at its `diagnostics`."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        super().__init__("the study is blinded")
        self.diagnostics = diagnostics


def stay_blinded(found: Diagnostics) -> Blinding:
    """The `Unblind` that ends a rehearsal with what it has `found`."""
    raise StillBlinded(found)


def now() -> datetime:
    """The time, as a blinded study records it."""
    return datetime.now(UTC).replace(microsecond=0)


class BlindSession(Session):
    """The rounds over a `federation` before unblinding, of which `progress` is told."""

    def __init__(self, federation: Federation, progress: Progress) -> None:
        super().__init__(federation, progress)
        self.plan, self.study = self.study, blind_study(self.study)

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[int, RequestT]
    ) -> list[ReplyT]:
        return super().each(blind(query), requests)

    def totals(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[int, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        return super().totals(blind(query), requests)

    def stage(self, name: str, kind: type[RecordT], run: Callable[[], RecordT]) -> RecordT:
        return super().stage(f"blind {name}", kind, run)


def diagnose(session: BlindSession, codes: ChosenCodes | None) -> Diagnostics:
    """All that a `session` can show of its study, with any `codes`, without an outcome."""
    census = session.stage("census", Census, lambda: take_census(session))
    check_counts(session.study, census.roster)
    layout = session.stage("ranks", Layout, lambda: rank_columns(session, census, None))
    basis = session.stage("describe", Basis, lambda: describe(session, census, layout))
    tuning = session.stage("tune", Tuning, lambda: tune(session, basis))
    inputs, arms = basis.standardiser.inputs, len(session.study.arms)
    kernels = TunedKernels(tuning.best, np.zeros((inputs, 0)), np.zeros((arms, 0)))
    peers = session.stage("peers", Peers, lambda: find_peers(session, kernels))
    fitted = session.stage("fit", Fit, lambda: fit(session, peers))
    scores = session.stage(
        "score", Scores, lambda: score(session, basis, fitted, Proxies(()), None)
    )
    session.profiles = scores.profiles
    controls = score_further(session, fitted, scores.scoring)
    made = now()
    by_arm = [
        with_controls(diagnostics(session.plan, made, census, scores, at), scores, controls, at)
        for at in range(1, arms)
    ]
    if codes:
        balance = balance_codes(session, codes, fitted, scores.scoring)
        by_arm = [with_code_table(each, codes, balance, scores.scoring) for each in by_arm]
    return joined_diagnostics(by_arm)


def tell_unblinded(session: Session) -> Unasked:
    """Have each of the `session`'s sites log that its outcomes may now be used."""
    return session.each(UNBLIND, dict.fromkeys(session.everybody, Unasked()))[0]
