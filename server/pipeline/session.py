"""One run's rounds: every reply checked, put in order and counted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from causalrff.common.errors import MalformedError, SiteError
from causalrff.common.queries.base import Query, ReplyT, RequestT
from causalrff.common.records import Array, Arrays, Record
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.federation import Federation

RecordT = TypeVar("RecordT", bound=Record)

Progress = Callable[[str, int], None]
"""Told the stage's name and the run's rounds so far, as a stage starts and after each round."""


@dataclass(frozen=True)
class StageCost:
    name: str
    rounds: int
    replies: Array  # (sites,)
    reply_bytes: Array  # (sites,), the size of the arrays that each site sent


class Session:
    def __init__(self, study: Study, federation: Federation, progress: Progress) -> None:
        self.study = study
        self.sites = tuple(sorted(federation.sites))
        self.costs: list[StageCost] = []
        self._federation = federation
        self._progress = progress
        self._position = {site: index for index, site in enumerate(self.sites)}
        self._begin("")

    @property
    def rounds(self) -> int:
        return sum(cost.rounds for cost in self.costs) + self._rounds

    def random(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that skipping a finished stage shifts none."""
        return np.random.default_rng([self.study.seed, int.from_bytes(purpose.encode())])

    def ask(
        self, operation: Query[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> list[ReplyT]:
        """The replies, in the order of the sites' names."""
        replies = self._federation.ask(operation, requests)
        for site in sorted(requests):
            try:
                operation.check_reply(self.study, requests[site], replies[site])
            except MalformedError as fault:
                raise SiteError(site, f"malformed reply to {operation.name}: {fault}") from None
            size = sum(array.nbytes for array in replies[site].arrays().values())
            self._sent[:, self._position[site]] += (1, size)
        self._rounds += 1
        self._progress(self._stage, self.rounds)
        return [replies[site] for site in sorted(requests)]

    def ask_all(self, operation: Query[RequestT, ReplyT], request: RequestT) -> list[ReplyT]:
        return self.ask(operation, dict.fromkeys(self.sites, request))

    def stage(self, name: str, kind: type[RecordT], run: Callable[[], RecordT]) -> RecordT:
        """Run a stage, or take its result from the journal."""

        def counted() -> Arrays:
            result = run().arrays()
            return result | {"#rounds": np.array(self._rounds), "#sent": self._sent}

        self._begin(name)
        self._progress(name, self.rounds)
        arrays = dict(self._federation.stage(name, counted))
        self.costs.append(StageCost(name, int(arrays.pop("#rounds")), *arrays.pop("#sent")))
        self._begin("")
        return kind.from_arrays(arrays)

    def _begin(self, stage: str) -> None:
        self._stage = stage
        self._rounds = 0
        self._sent = np.zeros((2, len(self.sites)), np.int64)
