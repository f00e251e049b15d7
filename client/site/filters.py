"""Reply filters: the steps between a query's answer and the wire.

A filter is given the query, the request, and a function that gets the reply from the filters within
it. So it can refuse before any row is read, and change or record the reply afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from causalrff.client.site.noise import with_noise
from causalrff.client.site.policy import Policy, noisy_refusal_reasons
from causalrff.common.errors import MalformedError
from causalrff.common.privacy.masks import Masks, receipts
from causalrff.common.queries.base import (
    AnyQuery,
    Checked,
    Masked,
    ReplyT,
    RequestT,
    SummedQuery,
    Unasked,
)
from causalrff.common.queries.catalogue import noisy_query
from causalrff.common.queries.census import CENSUS, SiteCensus
from causalrff.common.queries.keep import KEEP
from causalrff.common.queries.noisy.base import NoisyQuery
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, expect
from causalrff.common.study.plan import Study
from causalrff.proto.v1 import causalrff_pb2 as wire

Inner = Callable[[], Record]
ReplyFilter = Callable[[AnyQuery, Record, Inner], Record]


class Refusal(Exception):
    """Only the `code` leaves the site. The `detail` and the cause may hold patients' values."""

    def __init__(self, code: wire.Code, detail: str = "") -> None:
        super().__init__(detail)
        self.code = code


class Books(Protocol):
    """A site's account of one run. All of it outlasts a restart."""

    def check_consent(self) -> None:
        """Raise `Refusal` unless the plan is approved on the data as it is now."""

    def rounds(self, query: AnyQuery) -> int:
        """How many distinct requests for this `query` have been answered."""

    def earlier_reply(self, query: AnyQuery, request: Record) -> Record | None:
        """The reply, before masking, to this very `request` for the `query`, if there was one."""

    def record(self, query: AnyQuery, request: Record, reply: Record) -> None:
        """Note the `reply` to a `request` for the `query`, before masking, if consent holds."""

    def commit(self, name: str, digest: bytes) -> bytes:
        """The first digest that this run had under the `name`, which is `digest` if none yet."""

    def commit_for_plan(self, name: str, digest: bytes) -> bytes:
        """As `commit`, for the `digest` under this `name` in any run of the plan."""

    def committed(self, name: str) -> bytes | None:
        """What this run has under the `name`, if anything."""

    def keep_weights(self, weights: Record) -> None:
        """Store the site's own `weights`, which never leave it, until the run's model arrives."""


@dataclass(frozen=True)
class Consent:
    """Nothing is looked at, and nothing leaves, for a plan that is not approved."""

    books: Books

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        self.books.check_consent()
        return inner()


class CellRules:
    """Refuses a request that does not fit the plan, or could expose a small cell.

    Args:
        rows: The site's rows.
        books: Where the run's one set of features and one group are held to.
        masks: The site's masks, to check the totals that a coordinator quotes.
    """

    def __init__(self, rows: Rows, books: Books, masks: Masks) -> None:
        self.rows = rows
        self._books = books
        self._masks = masks
        self._passed: set[tuple[type, bytes]] = set()

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        try:
            # Under [privacy] the noise takes their place, since a refusal would tell of the rows.
            if not isinstance(query, NoisyQuery):
                self._check(request)
            query.check_request(self.rows.study, request)
            if isinstance(query, SummedQuery):
                members = query.members(self.rows.study, request)
                expect(self.rows.place in members, "this site is not in the total")
        except MalformedError as fault:
            raise Refusal(wire.BAD_REQUEST, f"{query.name}: {fault}") from fault
        return inner()

    def commit(self, name: str, digest: bytes) -> None:
        """See `Witness.commit`."""
        expect(self._books.commit(name, digest) == digest, f"this run has already fixed its {name}")

    def commit_for_plan(self, name: str, digest: bytes) -> None:
        """See `Witness.commit_for_plan`."""
        first = self._books.commit_for_plan(name, digest)
        expect(first == digest, f"this plan has already fixed its {name}")

    def confirm(
        self, query: SummedQuery[RequestT, ReplyT], request: RequestT, total: ReplyT, proof: Array
    ) -> None:
        """See `Witness.confirm`."""
        study = self.rows.study
        query.check_reply(study, request, total)
        members, quoted = query.members(study, request), query.flatten(total)
        expect(self.rows.place in members, "this site is not in the total")
        whole = quoted.dtype == proof.dtype == np.int64 and proof.shape == (len(members),)
        expect(whole and np.all((quoted >= 0) & (quoted < 2**40)), "a quoted total is not a count")
        own = self._books.earlier_reply(query, request)
        expect(own is not None, "a total is quoted for a request that this site never answered")
        sent = _masked(study, self._masks, query, request, own).words[0]
        of_own, of_total = receipts(quoted, [sent, quoted])
        true = proof[members.index(self.rows.place)] == of_own and proof.sum() == of_total
        expect(true, "a quoted total is not the true one")

    def _check(self, record: Record) -> None:
        if (type(record), record.digest) not in self._passed:
            for part in record.parts().values():
                self._check(part)
            if isinstance(record, Checked):
                record.check(self)
            self._passed.add((type(record), record.digest))


@dataclass(frozen=True)
class Masking:
    """A summed reply leaves as words that look random, and mean something only in their total."""

    study: Study
    masks: Masks

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        if isinstance(query, SummedQuery):
            return _masked(self.study, self.masks, query, request, inner())
        return inner()


def _masked(
    study: Study,
    masks: Masks,
    query: SummedQuery[RequestT, ReplyT],
    request: RequestT,
    reply: object,
) -> Masked:
    assert isinstance(reply, query.reply)
    members = query.members(study, request)
    encoded = query.encoding.encode(query.flatten(reply), len(members))
    return Masked(masks.hide(encoded, query.label(request), members).view(np.int64))


@dataclass(frozen=True)
class Audit:
    """Every reply is recorded before it leaves. A request asked again gets the same reply."""

    study: Study
    books: Books

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        reply = self.books.earlier_reply(query, request)
        if reply is None:
            if self.books.rounds(query) >= query.max_rounds:
                raise Refusal(wire.TOO_MANY_ROUNDS, f"{query.name} allows {query.max_rounds}")
            reply = inner()
            query.check_reply(self.study, request, reply)
        self.books.record(query, request, reply)
        return reply


@dataclass(frozen=True)
class Noise:
    """Under [privacy], a reply gets its noise, and the policy is judged on the noisy counts."""

    study: Study
    policy: Policy
    books: Books

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        if not isinstance(query, NoisyQuery):
            return inner()
        if query.name != CENSUS.name:
            census = noisy_query(CENSUS)
            if not isinstance(counts := self.books.earlier_reply(census, Unasked()), SiteCensus):
                raise Refusal(wire.BAD_REQUEST, "a private run must begin with its census")
            noise = census.noise(self.study, Unasked())["arms"]
            if reasons := noisy_refusal_reasons(self.policy, counts.arms, noise):
                raise Refusal(wire.AGAINST_POLICY, "; ".join(reasons))
        noisy: Record = with_noise(inner(), query.noise(self.study, request))
        return noisy


@dataclass(frozen=True)
class OwnWeights:
    """The last query has an empty reply. What it computes is kept at the site instead."""

    rows: Rows
    books: Books

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        if isinstance(request, KEEP.request):
            self.books.keep_weights(KEEP.weights(self.rows, request))
        return inner()
