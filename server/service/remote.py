"""The federation of one run over the sites' streams."""

import asyncio
import math
import queue
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cryptography import x509

from causalrff.common.errors import MalformedError, SiteError
from causalrff.common.privacy.masks import Members, neighbours
from causalrff.common.queries.base import AnyQuery, Masked, SummedQuery
from causalrff.common.records import Record
from causalrff.common.study.plan import Study
from causalrff.proto.arrays import unpack
from causalrff.proto.codes import PAUSES, meaning
from causalrff.proto.contexts import RoundMessages, SentContexts
from causalrff.proto.run_keys import check_run_key
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.federation import DirectFederation
from causalrff.server.service.links import Link
from causalrff.server.service.roll import Roll


@dataclass
class _SiteSeat:
    """One site in one run, for as long as one stream lasts."""

    link: Link
    code: wire.Code = wire.ABSENT
    fingerprint: bytes = b""
    key: wire.RunKey = field(default_factory=wire.RunKey)
    asked: int = 0  # the ticket of the request that it is working on
    contexts: SentContexts = field(default_factory=SentContexts)
    totals: set[Members] = field(default_factory=set)  # for which it has its neighbours' keys


@dataclass(frozen=True)
class _Asked:
    request: Record
    numbers: int  # in the reply
    members: Members  # of its total, or none for a site's own figures


@dataclass
class _Round:
    ticket: int
    query: str
    reply: type[Record]
    open: dict[str, _Asked]  # the requests not yet answered
    messages: RoundMessages
    replies: dict[str, Record] = field(default_factory=dict)


class RemoteFederation(DirectFederation):
    """The sites of a `run` of `study`, which are sent its `offer` and are certified by `authority`.

    Any that the `roll` can spare is left out if it ends its part, and then gives no reply.
    `gather` and `ask` block the run's thread. All else belongs to the event loop.
    """

    def __init__(
        self, run: str, study: Study, offer: wire.Offer, authority: x509.Certificate, roll: Roll
    ) -> None:
        self.study = study
        self.deadline = 0.0  # when the present wait gives up
        self.stopped: Exception | None = None
        self._run = run
        self._roll = roll
        self._plan = study.plan_hash
        self._places: dict[str, int] = {}  # among the sites that take part, once they are fixed
        self._absent: tuple[int, ...] = ()
        self._authority = authority
        self._offer = wire.ToSite(run=run, offer=offer).SerializeToString()
        self._loop = asyncio.get_running_loop()
        self._seats: dict[str, _SiteSeat] = {}
        self._gathering = False
        self._fingerprints: dict[str, bytes] = {}
        self._keys: list[wire.RunKey] = []  # by place
        self._round: _Round | None = None
        self._tickets = 0
        self._outcomes: queue.SimpleQueue[dict[str, Any] | Exception] = queue.SimpleQueue()

    def gather(self) -> dict[str, bytes]:
        """Wait until every site is ready, so that none sends anything for a run that cannot start.

        From then on, `study` has only the sites that take part. Gives each one's fingerprint, which
        covers its key too.
        """
        self._loop.call_soon_threadsafe(self._begin_gathering)
        return self._wait()

    def ask(self, query: AnyQuery, requests: Mapping[str, Record]) -> dict[str, Record]:
        self._tickets += 1
        messages, asked = RoundMessages(self._run, self._tickets, query.name, self._absent), {}
        for request in requests.values():
            if request.digest not in asked:
                # Here, to keep the work off the loop.
                messages.request(request), request.descendants
                asked[request.digest] = self._asked(query, request)
        reply = Masked if isinstance(query, SummedQuery) else query.reply
        open_ = {site: asked[request.digest] for site, request in requests.items()}
        round_ = _Round(self._tickets, query.name, reply, open_, messages)
        self._loop.call_soon_threadsafe(self._begin_round, round_)
        return self._wait()

    def _asked(self, query: AnyQuery, request: Record) -> _Asked:
        if isinstance(query, SummedQuery):
            numbers = math.prod(query.masked_shape(self.study, request))
            return _Asked(request, numbers, query.members(self.study, request))
        shapes = query.reply_shapes(self.study, request)
        return _Asked(request, sum(map(math.prod, shapes.values())), ())

    def _wait(self) -> dict[str, Any]:
        self.deadline = time.time() + 3600 * self.study.deadline_hours
        while not self.stopped:
            try:
                outcome = self._outcomes.get(timeout=max(0.01, self.deadline - time.time()))
            except queue.Empty:
                self._loop.call_soon_threadsafe(self._give_up)
                continue
            if not isinstance(outcome, Exception):
                return outcome
        raise self.stopped

    def stop(self, reason: Exception) -> None:
        """Make the present wait, and any later one, raise `reason`."""
        self.stopped = self.stopped or reason
        self._round, self._gathering = None, False
        self._outcomes.put(reason)

    def seat(self, link: Link) -> None:
        """Offer the run by `link`, if its site is one of the plan's."""
        if link.site in self._roll and not self.stopped:
            self._seats[link.site] = _SiteSeat(link)
            link.send(self._offer)

    def unseat(self, link: Link) -> None:
        """Forget a `link` whose stream has ended."""
        if self._seat_of(link):
            del self._seats[link.site]

    def awaited(self) -> dict[str, wire.Code]:
        """The sites that hold the run up, and why. One that is READY is computing."""
        codes = {site: seat.code for site, seat in self._seats.items()}
        if self._gathering:
            waiting = [site for site in self.study.sites if codes.get(site) != wire.READY]
        else:
            waiting = sorted(self._round.open) if self._round else []
        return {site: codes.get(site, wire.ABSENT) for site in waiting if site in self._roll}

    def hear_standing(self, link: Link, standing: wire.Standing) -> None:
        """Act on the `standing` that came by `link`."""
        if not (seat := self._seat_of(link)):
            return
        seat.code, seat.key = standing.code, standing.key
        seat.fingerprint = standing.fingerprint + standing.key.public_key
        if seat.code in PAUSES:
            seat.asked = 0
        elif seat.code != wire.READY:
            self._lose([(link.site, seat.code, meaning(seat.code))])
        elif self._fingerprints.get(link.site, seat.fingerprint) != seat.fingerprint:
            self.stop(SiteError(link.site, meaning(wire.DATA_CHANGED)))
        elif self._has_sound_key(link.site, seat.key):
            self._finish_gathering()
            self._dispatch(link.site)

    def _lose(self, causes: list[tuple[str, wire.Code, str]]) -> None:
        if error := self._roll.lose(causes):
            self.stop(error)
            return
        for site, *_ in causes:
            self._seats.pop(site, None)
        self._finish_gathering()
        if self._round:
            self._finish_round(self._round)

    def _has_sound_key(self, site: str, key: wire.RunKey) -> bool:
        """The other sites verify it for themselves. This is so that the right one is blamed."""
        try:
            if not self.study.privacy:
                check_run_key(key, self._run, self._plan, site, self._authority)
        except MalformedError as fault:
            self.stop(SiteError(site, f"its key for the masks is unusable: {fault}"))
        return not self.stopped

    def hear_reply(self, link: Link, reply: wire.Reply) -> None:
        """Take the `reply` that came by `link`, if it is the one awaited."""
        seat, round_ = self._seat_of(link), self._round
        if not (seat and round_ and link.site in round_.open):
            return
        if not reply.ticket == seat.asked == round_.ticket:
            return
        try:
            round_.replies[link.site] = round_.reply.from_arrays(unpack(reply.record))
        except MalformedError as fault:
            self.blame(link, fault)
            return
        del round_.open[link.site]
        self._finish_round(round_)

    def blame(self, link: Link, fault: MalformedError) -> None:
        """End the run for this `fault`, if a reply was due by `link`."""
        if self._seat_of(link) and self._round and link.site in self._round.open:
            cause = f"malformed reply to {self._round.query}: {fault}"
            self.stop(SiteError(link.site, cause))

    def _seat_of(self, link: Link) -> _SiteSeat | None:
        seat = self._seats.get(link.site)
        return seat if seat and seat.link is link else None

    def _begin_gathering(self) -> None:
        self._gathering = not self.stopped
        self._finish_gathering()

    def _finish_gathering(self) -> None:
        if self._gathering and not self.awaited():
            self._gathering = False
            if not self._places:
                self._absent = tuple(
                    at for at, s in enumerate(self.study.sites) if s not in self._roll
                )
                self.study = self._roll.fix()
                self._places = {site: place for place, site in enumerate(self.study.sites)}
            self._fingerprints = {site: seat.fingerprint for site, seat in self._seats.items()}
            self._keys = [self._seats[site].key for site in self.study.sites]
            self._outcomes.put(dict(self._fingerprints))

    def _begin_round(self, round_: _Round) -> None:
        if not self.stopped:
            self._round = round_
            for site in round_.open:
                self._dispatch(site)
            self._finish_round(round_)

    def _finish_round(self, round_: _Round) -> None:
        if not any(site in self._roll for site in round_.open):
            self._round = None
            self._outcomes.put({s: r for s, r in round_.replies.items() if s in self._roll})

    def _dispatch(self, site: str) -> None:
        seat, round_ = self._seats.get(site), self._round
        if not (seat and round_ and site in round_.open):
            return
        if seat.code == wire.READY and seat.asked != round_.ticket:
            seat.asked, asked = round_.ticket, round_.open[site]
            seat.link.expect_numbers(asked.numbers)
            if asked.members and asked.members not in seat.totals:
                seat.totals.add(asked.members)
                keys = {at: self._keys[at] for at in neighbours(self._places[site], asked.members)}
                seat.link.send(wire.ToSite(run=self._run, keys=keys).SerializeToString())
            for message in seat.contexts.messages(asked.request, round_.messages):
                seat.link.send(message)

    def _give_up(self) -> None:
        if time.time() >= self.deadline and (awaited := self.awaited()):
            late = f"the study's deadline of {self.study.deadline_hours:g} hours passed, and "
            self._lose(
                [
                    (
                        site,
                        code,
                        late + ("it did not answer" if code == wire.READY else meaning(code)),
                    )
                    for site, code in awaited.items()
                ]
            )
