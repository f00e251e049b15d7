"""All that a coordinator learns in a study, for a privacy officer to read."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from causalrff.common.errors import writing
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import OwnQuery, ReplyT, RequestT, SummedQuery
from causalrff.common.queries.codes.vocabulary import readable_names
from causalrff.common.records import Arrays, Record
from causalrff.server.pipeline.federation import Federation, Total

Heard = list[tuple[str, list[str], Arrays]]
"""For each own reply and each total: the query's name, the sites summed, and the values."""


class Transcribed(Federation):
    """A `federation` that also notes in `heard` whatever it gives the estimator."""

    def __init__(self, federation: Federation, heard: Heard) -> None:
        self.study = federation.study
        self._federation = federation
        self._heard = heard

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        replies = self._federation.each(query, requests)
        self._heard += [(query.name, [site], _copy(replies[site])) for site in sorted(replies)]
        return replies

    def total(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        totals = self._federation.total(query, requests)
        for members, total in totals.items():
            sites = [self.study.sites[place] for place in members]
            self._heard.append((query.name, sites, _copy(total.value)))
        return totals

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        return self._federation.stage(name, run)


def _copy(reply: Record) -> Arrays:
    return {name: array.copy() for name, array in reply.arrays().items()}


@contextmanager
def transcribing(path: Path) -> Iterator[Callable[[Federation], Federation]]:
    """Gives a wrapper for a federation, and writes what that hears to `path` as lines of JSON.

    A study that fails leaves what its coordinator had learned by then.
    """
    heard: Heard = []
    with writing(path):
        path.touch()  # before the study runs, so that a typing slip does not cost its result
    try:
        yield lambda federation: Transcribed(federation, heard)
    finally:
        with writing(path), path.open("w", encoding="utf-8") as file:
            for query, sites, arrays in heard:
                values = {name: array.tolist() for name, array in arrays.items()}
                line: dict[str, object] = {"query": query, "sites": sites, "values": values}
                line |= readable_names(query, arrays)
                print(json.dumps(line, ensure_ascii=False), file=file)
