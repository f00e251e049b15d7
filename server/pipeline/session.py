"""One run's rounds and stages, put in order and counted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import OwnQuery, ReplyT, RequestT, SummedQuery
from causalrff.common.queries.scoring.profile import Profile
from causalrff.common.records import Array, Arrays, RecordT, pack, unpack
from causalrff.server.pipeline.federation import Federation, Total

Progress = Callable[[str, int], None]
"""Told the stage's name and the run's rounds so far, as a stage starts and after each round."""


@dataclass(frozen=True)
class StageCost:
    name: str
    rounds: int
    replies: Array  # (sites,)
    reply_bytes: Array  # (sites,), the size of the arrays that each site sent


class Session:
    """The rounds of one run over a `federation`, of which `progress` is told."""

    count_noise = 0.0  # the standard deviation of a site's count of an arm

    def __init__(self, federation: Federation, progress: Progress) -> None:
        self.study = federation.study
        self.sites = self.study.sites
        self.everybody: Members = tuple(range(len(self.sites)))
        self.costs: list[StageCost] = []
        self.profiles: tuple[Profile, ...] = ()  # if the sites gave them before unblinding
        self._federation = federation
        self._progress = progress
        self._begin("")

    @property
    def rounds(self) -> int:
        return sum(cost.rounds for cost in self.costs) + self._rounds

    def random(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each `purpose`, so that skipping a finished stage shifts none."""
        return np.random.default_rng([self.study.seed, int.from_bytes(purpose.encode())])

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[int, RequestT]
    ) -> list[ReplyT]:
        """The own replies to a `query` of the sites whose places key the `requests`, in order."""
        if not requests:
            return []
        named = self._federation.each(query, {self.sites[at]: r for at, r in requests.items()})
        replies = {place: named[self.sites[place]] for place in sorted(requests)}
        self._count({at: sum(a.nbytes for a in r.arrays().values()) for at, r in replies.items()})
        return list(replies.values())

    def at_target(self, query: OwnQuery[RequestT, ReplyT], request: RequestT) -> ReplyT:
        """The target site's reply to a `request` for the `query`. It is not among the `sites`."""
        (reply,) = self._federation.each(query, {str(self.study.target): request}).values()
        self._count({})
        return reply

    def totals(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[int, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        """The totals for a `query`, from the sites whose places key the `requests`."""
        if not requests:
            return {}
        totals = self._federation.total(query, {self.sites[at]: r for at, r in requests.items()})
        sent: dict[int, int] = {}
        for members, total in totals.items():
            numbers = sum(array.size for array in total.value.arrays().values())
            sent |= dict.fromkeys(members, 8 * query.encoding.words * numbers)
        self._count(sent)
        return totals

    def total(self, query: SummedQuery[RequestT, ReplyT], request: RequestT) -> Total[ReplyT]:
        """The total over all sites, when each is asked the `query` with the same `request`."""
        return self.totals(query, dict.fromkeys(self.everybody, request))[self.everybody]

    def stage(self, name: str, kind: type[RecordT], run: Callable[[], RecordT]) -> RecordT:
        """`run` the stage with this `name`, or take its result, a `kind`, from the journal."""

        def counted() -> Arrays:
            result = pack(run())
            return result | {"#rounds": np.array(self._rounds), "#sent": self._sent}

        self._begin(name)
        self._progress(name, self.rounds)
        arrays = dict(self._federation.stage(name, counted))
        self.costs.append(StageCost(name, int(arrays.pop("#rounds")), *arrays.pop("#sent")))
        self._begin("")
        return unpack(kind, arrays)

    def _count(self, sent: Mapping[int, int]) -> None:
        for place, size in sent.items():
            self._sent[:, place] += 1, size
        self._rounds += 1
        self._progress(self._stage, self.rounds)

    def _begin(self, stage: str) -> None:
        self._stage = stage
        self._rounds = 0
        self._sent = np.zeros((2, len(self.sites)), np.int64)
