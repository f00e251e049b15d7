"""A federation inside one process. Its sites answer through the same gate as a daemon."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from threadpoolctl import threadpool_limits

from causalrff.client.site.filters import Refusal
from causalrff.client.site.gate import Gate
from causalrff.client.site.policy import NO_POLICY, Policy, refusal
from causalrff.common.activity import activity
from causalrff.common.errors import InputError, SiteError
from causalrff.common.names import quoted
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.privacy.masks import Masks
from causalrff.common.queries.base import AnyQuery, SummedQuery
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.rows import DEFAULT_CACHE_BYTES, Rows
from causalrff.common.records import Record
from causalrff.common.results import Results
from causalrff.common.results.feasibility import LeftOut
from causalrff.common.results.model import Model
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.proto.codes import meaning
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.blinding import Unblind, stay_blinded
from causalrff.server.pipeline.federation import DirectFederation, Federation
from causalrff.server.pipeline.infer.left_out import naming_left_out, under_plan
from causalrff.server.pipeline.session import Progress
from causalrff.server.pipeline.stages import estimate

if TYPE_CHECKING:
    from causalrff.simulation.sources import Sources


class MemoryBooks:
    """The books of a site whose steward is the user: consent is given, and nothing is stored."""

    def __init__(self) -> None:
        self.weights: Record | None = None
        self._rounds: Counter[str] = Counter()
        self._counts: dict[tuple[str, bytes], Record] = {}
        self._commitments: dict[str, bytes] = {}

    def check_consent(self) -> None:
        pass

    def rounds(self, query: AnyQuery) -> int:
        return self._rounds[query.name]

    def earlier_reply(self, query: AnyQuery, request: Record) -> Record | None:
        return self._counts.get((query.name, request.digest))

    def record(self, query: AnyQuery, request: Record, reply: Record) -> None:
        self._rounds[query.name] += 1
        # Nothing here restarts, so the only replies that a filter looks at again are counts.
        if query.name == CENSUS.name or (
            isinstance(query, SummedQuery) and query.encoding == WHOLE
        ):
            self._counts[query.name, request.digest] = reply

    def commit(self, name: str, digest: bytes) -> bytes:
        return self._commitments.setdefault(name, digest)

    commit_for_plan = commit  # a simulation has one run

    def committed(self, name: str) -> bytes | None:
        return self._commitments.get(name)

    def keep_weights(self, weights: Record) -> None:
        self.weights = weights


class MemoryFederation(DirectFederation):
    """Sites that share one cache budget, in proportion to their rows, and one pool of threads.

    Args:
        study: The plan. Its sites become those of `cohorts`.
        cohorts: Each site's patients.
        policy: Every site's policy. Without one, no site refuses and no count is withheld.
    """

    def __init__(
        self, study: Study, cohorts: Mapping[str, Cohort], policy: Policy | None = None
    ) -> None:
        self.study = study = study.model_copy(update={"sites": tuple(sorted(cohorts))}).without(())
        policy = policy or NO_POLICY
        pool = ThreadPoolExecutor(os.cpu_count())
        all_rows = max(1, sum(len(cohort.outcome) for cohort in cohorts.values()))
        keys = [X25519PrivateKey.generate() for _ in cohorts]
        public_keys = [key.public_key().public_bytes_raw() for key in keys]
        self._books = {site: MemoryBooks() for site in sorted(cohorts)}
        self._gates: dict[str, Gate] = {}
        for place, site in enumerate(sorted(cohorts, key=lambda s: (s == study.target, s))):
            cohort, masks = cohorts[site], Masks(place, keys[place], public_keys)
            share = DEFAULT_CACHE_BYTES * len(cohort.outcome) // all_rows
            rows = Rows(study, cohort, site, min_cell=policy.min_cell, cache_bytes=share, pool=pool)
            try:
                self._gates[site] = Gate(rows, policy, self._books[site], masks)
            except Refusal as refused:
                raise InputError(f"site {site!r} cannot take part: {refused}") from None

    def ask(self, query: AnyQuery, requests: Mapping[str, Record]) -> dict[str, Record]:
        replies = {}
        for turn, (site, request) in enumerate(requests.items(), 1):
            activity.debug("computing at %s, site %d of %d", quoted(site), turn, len(requests))
            try:
                replies[site] = self._gates[site].answer(query.name, request)
            except Refusal as refused:
                raise SiteError(site, meaning(refused.code)) from refused
        activity.debug("")
        return replies

    def own_weights(self) -> dict[str, Record]:
        """What each site kept at home, which only a simulation's user may see."""
        return {site: books.weights for site, books in self._books.items() if books.weights}


def willing_sites(
    study: Study, cohorts: Mapping[str, Cohort], policy: Policy
) -> tuple[dict[str, Cohort], list[LeftOut]]:
    """The `cohorts` on which this `policy` allows the `study`, and the sites of the others."""
    codes = {site: refusal(policy, study, cohorts[site])[0] for site in sorted(cohorts)}
    return {site: cohorts[site] for site, code in codes.items() if not code}, [
        LeftOut(site=site, code=wire.Code.Name(code).lower(), reason=meaning(code))
        for site, code in codes.items()
        if code
    ]


def run_cohorts(
    study: Study,
    cohorts: Mapping[str, Cohort],
    policy: Policy | None = None,
    progress: Progress = lambda stage, rounds: None,
    wrap: Callable[[Federation], Federation] | None = None,
    unblind: Unblind = stay_blinded,
) -> tuple[Results, Model]:
    """Run a `study` on `cohorts` under a `policy`, telling `progress`.

    The estimator sees the sites through any `wrap`. Each site gets its own model. A blinded study
    gives its diagnostics to `unblind`.
    """
    study = study.model_copy(update={"sites": tuple(sorted(cohorts))})
    if fault := study.target_fault(study.sites):
        raise InputError(fault)
    left_out: list[LeftOut] = []
    if study.min_sites:
        cohorts, left_out = willing_sites(study, cohorts, policy or NO_POLICY)
        if len(cohorts) < study.min_sites:
            causes = "".join(f" Site {quoted(each.site)}: {each.reason}." for each in left_out[:5])
            raise InputError(
                f"min_sites is {study.min_sites}, but only {len(cohorts)} can take part.{causes}"
            )
    federation = MemoryFederation(study.without([each.site for each in left_out]), cohorts, policy)
    with threadpool_limits(1):
        results, model = estimate(
            wrap(federation) if wrap else federation,
            progress,
            lambda found: unblind(naming_left_out(study, left_out, found)),
        )
    return under_plan(study, left_out, results, model.with_own_weights(federation.own_weights()))


def run(
    study: Study,
    sources: "Sources",
    policy: Policy | None,
    progress: Progress,
    wrap: Callable[[Federation], Federation] | None = None,
    unblind: Unblind = stay_blinded,
) -> tuple[Results, Model]:
    """As `run_cohorts`, on the rows that `sources` read."""
    study = study.model_copy(update={"sites": tuple(sorted(sources.names))})
    return run_cohorts(study, sources.cohorts(study), policy, progress, wrap, unblind)
