"""The federation of one run over the sites' streams."""

import asyncio
import math
import queue
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from causalrff.common.errors import MalformedError, SiteError
from causalrff.common.queries.base import Query, ReplyT, RequestT
from causalrff.common.records import Record
from causalrff.common.study.plan import Study
from causalrff.proto.arrays import unpack
from causalrff.proto.codes import PAUSES, meaning
from causalrff.proto.contexts import RoundMessages, SentContexts
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.federation import Federation
from causalrff.server.service.links import Link


@dataclass
class _SiteSeat:
    """One site in one run, for as long as one stream lasts."""

    link: Link
    code: wire.Code = wire.ABSENT
    fingerprint: bytes = b""
    asked: int = 0  # the ticket of the request that it is working on
    contexts: SentContexts = field(default_factory=SentContexts)


@dataclass
class _Round:
    ticket: int
    operation: Query[Any, Any]
    open: dict[str, Record]  # the requests not yet answered
    messages: RoundMessages
    replies: dict[str, Record] = field(default_factory=dict)


class RemoteFederation(Federation):
    """`gather` and `ask` block the run's thread. All else belongs to the event loop."""

    def __init__(self, run: str, study: Study, offer: wire.Offer) -> None:
        self.sites = study.sites
        self.deadline = 0.0  # when the present wait gives up
        self.stopped: Exception | None = None
        self._run = run
        self._study = study
        self._offer = wire.ToSite(run=run, offer=offer).SerializeToString()
        self._loop = asyncio.get_running_loop()
        self._seats: dict[str, _SiteSeat] = {}
        self._gathering = False
        self._fingerprints: dict[str, bytes] = {}
        self._round: _Round | None = None
        self._tickets = 0
        self._outcomes: queue.SimpleQueue[dict[str, Any] | Exception] = queue.SimpleQueue()

    def gather(self) -> dict[str, bytes]:
        """Wait until every site is ready, so that none sends anything for a run that cannot start.

        Gives each site's fingerprint.
        """
        self._loop.call_soon_threadsafe(self._begin_gathering)
        return self._wait()

    def ask(
        self, operation: Query[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        self._tickets += 1
        messages = RoundMessages(self._run, self._tickets, operation.name)
        for request in requests.values():
            messages.request(request)  # here, to keep the work off the loop
        round_ = _Round(self._tickets, operation, dict(requests), messages)
        self._loop.call_soon_threadsafe(self._begin_round, round_)
        return self._wait()

    def _wait(self) -> dict[str, Any]:
        self.deadline = time.time() + 3600 * self._study.deadline_hours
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
        """Make the present wait, and any later one, raise."""
        self.stopped = self.stopped or reason
        self._round, self._gathering = None, False
        self._outcomes.put(reason)

    def seat(self, link: Link) -> None:
        if link.site in self.sites and not self.stopped:
            self._seats[link.site] = _SiteSeat(link)
            link.send(self._offer)

    def unseat(self, link: Link) -> None:
        if self._seat_of(link):
            del self._seats[link.site]

    def awaited(self) -> dict[str, wire.Code]:
        """The sites that hold the run up, and why. One that is READY is computing."""
        codes = {site: seat.code for site, seat in self._seats.items()}
        if self._gathering:
            waiting = [site for site in self.sites if codes.get(site) != wire.READY]
        else:
            waiting = sorted(self._round.open) if self._round else []
        return {site: codes.get(site, wire.ABSENT) for site in waiting}

    def hear_standing(self, link: Link, standing: wire.Standing) -> None:
        if not (seat := self._seat_of(link)):
            return
        seat.code, seat.fingerprint = standing.code, standing.fingerprint
        if seat.code in PAUSES:
            seat.asked = 0
        elif seat.code != wire.READY:
            self.stop(SiteError(link.site, meaning(seat.code)))
        elif self._fingerprints.get(link.site, seat.fingerprint) != seat.fingerprint:
            self.stop(SiteError(link.site, meaning(wire.DATA_CHANGED)))
        else:
            self._finish_gathering()
            self._dispatch(link.site)

    def hear_reply(self, link: Link, reply: wire.Reply) -> None:
        seat, round_ = self._seat_of(link), self._round
        if not (seat and round_ and link.site in round_.open):
            return
        if not reply.ticket == seat.asked == round_.ticket:
            return
        try:
            round_.replies[link.site] = round_.operation.reply.from_arrays(unpack(reply.record))
        except MalformedError as fault:
            self.blame(link, fault)
            return
        del round_.open[link.site]
        self._finish_round(round_)

    def blame(self, link: Link, fault: MalformedError) -> None:
        """End the run, if this malformed message stood where its reply was due."""
        if self._seat_of(link) and self._round and link.site in self._round.open:
            cause = f"malformed reply to {self._round.operation.name}: {fault}"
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
            self._fingerprints = {site: seat.fingerprint for site, seat in self._seats.items()}
            self._outcomes.put(dict(self._fingerprints))

    def _begin_round(self, round_: _Round) -> None:
        if not self.stopped:
            self._round = round_
            for site in round_.open:
                self._dispatch(site)
            self._finish_round(round_)

    def _finish_round(self, round_: _Round) -> None:
        if not round_.open:
            self._round = None
            self._outcomes.put(round_.replies)

    def _dispatch(self, site: str) -> None:
        seat, round_ = self._seats.get(site), self._round
        if not (seat and round_ and site in round_.open):
            return
        if seat.code == wire.READY and seat.asked != round_.ticket:
            seat.asked, request = round_.ticket, round_.open[site]
            shapes = round_.operation.reply_shapes(self._study, request)
            seat.link.expect_numbers(sum(map(math.prod, shapes.values())))
            for message in seat.contexts.messages(request, round_.messages):
                seat.link.send(message)

    def _give_up(self) -> None:
        if time.time() >= self.deadline and (awaited := self.awaited()):
            (site, code), *others = awaited.items()
            cause = "it did not answer" if code == wire.READY else meaning(code)
            hours = self._study.deadline_hours
            cause = f"the study's deadline of {hours:g} hours passed, and {cause}"
            if others:
                cause += f" (also awaited: {', '.join(repr(name) for name, _ in others)})"
            self.stop(SiteError(site, cause))
