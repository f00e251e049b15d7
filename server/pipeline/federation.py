"""The one seam between estimation and the world. Its types show what a coordinator learns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, cast

import numpy as np

from causalrff.common.errors import MalformedError, SiteError
from causalrff.common.privacy.fixed_point import WHOLE, add_to
from causalrff.common.privacy.masks import Members, receipts
from causalrff.common.queries.base import AnyQuery, Masked, OwnQuery, ReplyT, RequestT, SummedQuery
from causalrff.common.records import Array, Arrays, Record
from causalrff.common.study.plan import Study


@dataclass(frozen=True)
class Total(Generic[ReplyT]):
    """The sum of some sites' replies."""

    value: ReplyT
    receipts: Array  # (members,) for a total of counts, which prove it to the sites; else (0,)


class Federation(ABC):
    """The sites of one study. It is used from one thread.

    In either kind of round, a site that refuses, fails or stays away raises `SiteError`.
    """

    study: Study  # with its sites listed

    @abstractmethod
    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        """One round: each site in `requests` gives its own reply to the `query`."""

    @abstractmethod
    def total(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        """One round: a total for each set of members that the `requests` for the `query` name."""

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        """`run` the rounds of the stage with this `name`. A journal keeps the result instead.

        Names are unique within a run, stages do not nest, and every round is inside one.
        """
        return run()


class DirectFederation(Federation):
    """A federation that hears the sites itself. No masked reply gets past it."""

    @abstractmethod
    def ask(self, query: AnyQuery, requests: Mapping[str, Record]) -> dict[str, Record]:
        """What each site in `requests` sends for the `query`: `Masked` if it is summed."""

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        replies = cast(dict[str, ReplyT], self.ask(query, requests))
        for site in sorted(requests):
            try:
                query.check_reply(self.study, requests[site], replies[site])
            except MalformedError as fault:
                raise SiteError(site, f"malformed reply to {query.name}: {fault}") from None
        return replies

    def total(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        study, replies = self.study, cast(dict[str, Masked], self.ask(query, requests))
        distinct = {id(request): request for request in requests.values()}
        sets = {query.members(study, request): request for request in distinct.values()}
        totals = {}
        for members, request in sorted(sets.items()):
            total = np.zeros(query.masked_shape(study, request), np.uint64)
            terms = [replies[study.sites[place]].words for place in members]
            for place, term in zip(members, terms, strict=True):
                if term.shape != total.shape or term.dtype != np.int64:
                    cause = f"malformed reply to {query.name}: an array has the wrong shape"
                    raise SiteError(study.sites[place], cause)
                add_to(total, term.view(np.uint64))
            proof = [term[0] for term in terms] if query.encoding == WHOLE else []
            totals[members] = Total(
                query.unflatten(study, request, query.encoding.decode(total)),
                receipts(total[0], proof) if proof else np.zeros(0, np.int64),
            )
        return totals
