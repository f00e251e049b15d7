"""A federation inside one process. Its sites answer through the same gate as a daemon."""

import os
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

from threadpoolctl import threadpool_limits

from causalrff.client.site.gate import AnyQuery, Gate, Refusal
from causalrff.client.site.policy import NO_POLICY, Policy
from causalrff.common.errors import InputError, SiteError
from causalrff.common.queries.base import Query, ReplyT, RequestT
from causalrff.common.queries.rows import DEFAULT_CACHE_BYTES, Rows
from causalrff.common.records import Record
from causalrff.common.results import Results
from causalrff.common.results.model import Model
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.proto.codes import meaning
from causalrff.server.pipeline.federation import Federation
from causalrff.server.pipeline.session import Progress
from causalrff.server.pipeline.stages import estimate

if TYPE_CHECKING:
    from causalrff.simulation.sources import Sources


class _Tally:
    """The books of a site whose steward is the user: consent is given, and rounds are counted."""

    def __init__(self) -> None:
        self._rounds: Counter[str] = Counter()

    def check_consent(self) -> None:
        pass

    def rounds(self, operation: AnyQuery) -> int:
        return self._rounds[operation.name]

    def earlier_reply(self, operation: AnyQuery, request: Record) -> Record | None:
        return None

    def record(self, operation: AnyQuery, request: Record, reply: Record) -> None:
        self._rounds[operation.name] += 1


class MemoryFederation(Federation):
    """Sites share one cache budget, in proportion to their rows, and one pool of threads."""

    def __init__(
        self, study: Study, cohorts: Mapping[str, Cohort], policy: Policy | None = None
    ) -> None:
        policy = policy or NO_POLICY
        pool = ThreadPoolExecutor(os.cpu_count())
        all_rows = max(1, sum(len(cohort.outcome) for cohort in cohorts.values()))
        self.sites = tuple(sorted(cohorts))
        self._gates: dict[str, Gate] = {}
        for site in self.sites:
            cohort = cohorts[site]
            share = DEFAULT_CACHE_BYTES * len(cohort.outcome) // all_rows
            rows = Rows(study, cohort, min_cell=policy.min_cell, cache_bytes=share, pool=pool)
            try:
                self._gates[site] = Gate(rows, policy, _Tally())
            except Refusal as refusal:
                raise InputError(f"site {site!r} cannot take part: {refusal}") from None

    def ask(
        self, operation: Query[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        replies = {}
        for site, request in requests.items():
            try:
                replies[site] = cast(ReplyT, self._gates[site].answer(operation.name, request))
            except Refusal as refusal:
                raise SiteError(site, meaning(refusal.code)) from refusal
        return replies


def run(
    study: Study, sources: "Sources", policy: Policy | None, progress: Progress
) -> tuple[Results, Model]:
    study = study.model_copy(update={"sites": tuple(sorted(sources.names))})
    federation = MemoryFederation(study, sources.cohorts(study), policy)
    with threadpool_limits(1):
        return estimate(study, federation, progress)
