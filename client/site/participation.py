"""A site's part in one run. It does no network I/O, and is used from one thread."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import NamedTuple, cast

from causalrff.client.site.books import RunBooks
from causalrff.client.site.filters import Refusal
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.gate import Gate
from causalrff.client.site.policy import read_policy
from causalrff.client.site.run_keys import RunKeys
from causalrff.common.errors import InputError, MalformedError
from causalrff.common.queries.feasibility import FEASIBILITY
from causalrff.common.queries.rows import Rows
from causalrff.common.records import expect
from causalrff.common.storage.logs import log
from causalrff.common.study.plan import Study
from causalrff.proto.arrays import pack
from causalrff.proto.codes import ENDINGS, meaning
from causalrff.proto.contexts import HeldContexts
from causalrff.proto.plans import parse_plan
from causalrff.proto.v1 import causalrff_pb2 as wire

# Whether a site refuses can depend on its rows, so a run that got one of these gets no second try.
_FINAL = (
    wire.BAD_REQUEST,
    wire.BAD_KEY,
    wire.TOO_MANY_ROUNDS,
    wire.BAD_REPLY,
    wire.COMPUTATION_FAILED,
)
_REFUSAL = "final refusal"


class _Opened(NamedTuple):
    gate: Gate
    books: RunBooks
    keys: RunKeys


class Participation:
    """The part that the `site` with this `folder` takes in a `run`, given its `offer`.

    `pool` has the threads that it may compute on.
    """

    def __init__(
        self, folder: SiteFolder, site: str, run: str, offer: wire.Offer, pool: Executor | None
    ) -> None:
        self.offer = offer
        self.ended = False  # after which nothing that it says is of interest
        self._folder = folder
        self._site = site
        self._run = run
        self._pool = pool
        self._study: Study | None = None
        self._absent: tuple[str, ...] | None = None  # the sites that take no part, once told
        self._stamp: object = None
        self._opened: _Opened | Refusal | None = None
        self._logged: tuple[wire.Code, str] | None = None
        self._refused: wire.Code | None = None

    def standing(self) -> wire.FromSite:
        """Whether the site is ready, and if not, the code for why."""

        def ready() -> wire.FromSite:
            _, books, keys = self._open()
            books.check_consent()
            standing = wire.Standing(code=wire.READY)
            # Under privacy nothing is masked, and nothing that depends on the rows leaves bare.
            if self._study and not self._study.privacy:
                standing.MergeFrom(wire.Standing(fingerprint=books.fingerprint, key=keys.signed))
            self._note(wire.READY, None)
            return wire.FromSite(run=self._run, standing=standing)

        return self._or_code(ready)

    def answer(
        self, request: wire.Request, contexts: HeldContexts, relayed: Mapping[int, wire.RunKey]
    ) -> wire.FromSite:
        """The gate's reply to a `request`, or a standing in its place.

        `contexts` holds the request's parts, and `relayed` the neighbours' keys by place.
        """

        def reply() -> wire.FromSite:
            opened = self._open()
            if request.query != FEASIBILITY.name:  # which is in no total
                self._hold_to_sites(request.absent, opened.books)
            gate, _, keys = opened if self._opened else self._open()
            keys.accept(relayed)
            asked = contexts.build(gate.query(request.query).request, request.record)
            message = wire.FromSite(run=self._run, reply=wire.Reply(ticket=request.ticket))
            pack(gate.answer(request.query, asked).arrays(), message.reply.record)
            return message

        return self._or_code(reply)

    def _hold_to_sites(self, places: Sequence[int], books: RunBooks) -> None:
        """A total with a site, less one without it, is its own. So a plan has one set of sites."""
        study = self._study
        assert study
        absent = (
            tuple(site for at, site in enumerate(study.sites) if at in places) if places else ()
        )
        spare = len(study.sites) - (study.min_sites or len(study.sites))
        allowed = len(places) == len(absent) <= spare and self._site not in absent
        expect(allowed, "the plan does not allow these sites to be left out")
        if study.min_sites and absent != self._absent:
            told = json.dumps(absent).encode()
            books.check_consent()
            expect(books.commit_for_plan("sites", told) == told, "this plan has fixed other sites")
            self._absent = absent
            if absent:
                self._opened = None

    def _or_code(self, speak: Callable[[], wire.FromSite]) -> wire.FromSite:
        """Whatever goes wrong, only a code is said of it."""
        if not (code := self._refused):
            try:
                return speak()
            except Exception as error:
                code = _code_for(error)
                self._note(code, error)
            if code in _FINAL:
                self._refused = code
                with suppress(OSError):  # a refusal must get out even from a full disk
                    self._folder.run_state.commit(self._run, _REFUSAL, bytes([code]))
        return wire.FromSite(run=self._run, standing=wire.Standing(code=code))

    def _open(self) -> _Opened:
        study = self._study = self._study or self._accept_plan()
        try:
            return self._open_files(study)
        except (InputError, Refusal):
            # A withdrawal ends the run, whatever else would only make it wait.
            if self._folder.consent.standing(self._run, None, True) == wire.WITHDRAWN:
                raise Refusal(wire.WITHDRAWN) from None
            raise

    def _open_files(self, study: Study) -> _Opened:
        """The gate to the files as they are now. They are read again only when they change."""
        if (stamp := self._folder.stamp(study, self._run)) != self._stamp:
            self._stamp, self._opened = stamp, None
        if self._opened is None:
            policy = read_policy(self._folder.policy_file)
            absent = self._absent or ()
            books = RunBooks(self._folder, self._run, study, policy, absent)
            assert books.fingerprint
            try:
                cohort = self._folder.cohort(
                    study,
                    books.fingerprint,
                    self._run,
                    site=self._site,
                    forgiving=bool(study.privacy),
                    vetted=policy.approval == "manual",
                )
                rows = Rows(
                    study.without(absent),
                    cohort,
                    self._site,
                    min_cell=policy.min_cell,
                    cache_bytes=self._folder.settings.cache_mib << 20,
                    pool=self._pool,
                )
                keys = RunKeys(
                    self._folder, self._run, study, self._site, books.fingerprint, absent
                )
                self._opened = _Opened(Gate(rows, policy, books, keys.masks), books, keys)
            except InputError as error:
                self._opened = Refusal(wire.FILES_UNREADABLE, str(error))
        if isinstance(self._opened, Refusal):
            raise self._opened.with_traceback(None)
        return self._opened

    def _accept_plan(self) -> Study:
        """The hash that counts is the one that the site takes of the plan as it came."""
        try:
            study = parse_plan(self.offer.plan)
        except MalformedError as fault:
            raise Refusal(wire.BAD_PLAN, str(fault)) from None
        if self._site not in study.sites:
            raise Refusal(wire.BAD_PLAN, "the plan does not name this site")
        if not self._folder.consent.note_offer(self._run, study, self.offer.analyst[:200]):
            raise Refusal(wire.BAD_PLAN, "this run was first offered with another plan")
        if refused := self._folder.run_state.committed(self._run, _REFUSAL):
            raise Refusal(cast(wire.Code, refused[0]), "as it did before the daemon restarted")
        return study

    def _note(self, code: wire.Code, error: Exception | None) -> None:
        """Log each change of standing once, with the detail that may not leave."""
        detail = str(error or "")
        if self.ended or (code, detail) == self._logged:
            return
        self._logged = code, detail
        plan = self._study.plan_hash if self._study else ""
        facts = {"site": self._site, "run": self._run, "plan": plan[:12]}
        if code == wire.READY:
            log.info("taking part", extra=facts)
            return
        facts |= {"reason": meaning(code), "detail": detail}
        trace = error if code == wire.COMPUTATION_FAILED else None
        log.warning("refusing" if code in ENDINGS else "waiting", extra=facts, exc_info=trace)
        if code in ENDINGS:
            with suppress(OSError):  # a refusal must get out even from a full disk
                self._folder.audit.append("refused", plan, self._run, wire.Code.Name(code).lower())


def _code_for(error: Exception) -> wire.Code:
    match error:
        case Refusal():
            return error.code
        case MalformedError():
            return wire.BAD_REQUEST
        case InputError():
            return wire.FILES_UNREADABLE
        case OSError():
            return wire.CANNOT_RECORD
    return wire.COMPUTATION_FAILED
