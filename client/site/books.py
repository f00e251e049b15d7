"""A daemon's account of one run, kept in the site's database."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from causalrff.client.site.filters import Books, Refusal
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.ledger import OverBudget
from causalrff.client.site.policy import Policy
from causalrff.common.queries.base import AnyQuery, SummedQuery
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.noisy.base import NoisyQuery
from causalrff.common.records import Record
from causalrff.common.study.plan import Study
from causalrff.proto.arrays import from_bytes, to_bytes
from causalrff.proto.v1 import causalrff_pb2 as wire


@contextmanager
def _within_budget() -> Iterator[None]:
    try:
        yield
    except OverBudget as fault:
        raise Refusal(wire.AGAINST_POLICY, str(fault)) from None


class RunBooks(Books):
    """The `Books` in `folder` of a `run` of `study` under `policy`, for one state of its files.

    The sites that are `absent` take no part.
    """

    def __init__(
        self,
        folder: SiteFolder,
        run: str,
        study: Study,
        policy: Policy,
        absent: tuple[str, ...] = (),
    ) -> None:
        self._folder = folder
        self._run = run
        self._study = study.without(absent)
        self._plan = study.plan_hash
        self._policy = policy
        self._automatic = policy.approval == "automatic"
        self.fingerprint: bytes | None = None
        if not folder.consent.too_small_on(self._plan):
            self.check_consent()  # first, so that an unapproved plan costs no pass over the data
        self.fingerprint = folder.fingerprint(study, run)
        self.check_consent()
        with _within_budget():  # now, so that no other site spends on a run that cannot finish
            folder.ledger.check(study, policy, run)
        self._answered = self._logged_replies()
        self._rounds = Counter(name for name, _ in self._answered)

    def check_consent(self) -> None:
        code = self._folder.consent.standing(self._run, self.fingerprint, self._automatic)
        if code != wire.READY:
            raise Refusal(code)

    def rounds(self, query: AnyQuery) -> int:
        return self._rounds[query.name]

    def earlier_reply(self, query: AnyQuery, request: Record) -> Record | None:
        number = self._answered.get((query.name, request.digest.hex()))
        if number is None:
            return None
        reply: Record = query.reply.from_arrays(from_bytes(self._folder.audit.reply(number)))
        return reply

    def record(self, query: AnyQuery, request: Record, reply: Record) -> None:
        assert self.fingerprint
        folder, asked = self._folder, (query.name, request.digest.hex())
        sites = len(query.members(self._study, request)) if isinstance(query, SummedQuery) else 1
        with folder.database.transaction():
            # The steward may have withdrawn during the computation, and cannot during this.
            self.check_consent()
            if asked in self._answered:
                folder.audit.append("repeated", self._plan, self._run, *asked, summed_over=sites)
                return
            if not self._answered:
                folder.consent.join(self._run, self._plan, self.fingerprint)
            if isinstance(query, NoisyQuery):
                if self._logged_replies() != self._answered:
                    raise Refusal(wire.BAD_REQUEST, "another worker has answered for this run")
                if not self._rounds.keys() <= queries_for(self._study).keys():
                    raise Refusal(wire.BAD_REQUEST, "an earlier release began this private run")
                with _within_budget():
                    share = query.share(self._study)
                    folder.ledger.spend(self._run, self._study, self._policy, share)
            sent = to_bytes(reply.arrays())
            number = folder.audit.append("replied", self._plan, self._run, *asked, sent, sites)
        self._answered[asked] = number
        self._rounds[query.name] += 1

    def commit(self, name: str, digest: bytes) -> bytes:
        return self._folder.run_state.commit(self._run, name, digest)

    def commit_for_plan(self, name: str, digest: bytes) -> bytes:
        return self._folder.run_state.commit(self._plan, name, digest)

    def committed(self, name: str) -> bytes | None:
        return self._folder.run_state.committed(self._run, name)

    def keep_weights(self, weights: Record) -> None:
        self._folder.run_state.keep_weights(self._run, weights)

    def _logged_replies(self) -> dict[tuple[str, str], int]:
        """A run that began under an earlier protocol starts again, with no rounds used.

        But a private run has paid for its noisy replies. They still count, so that it is never
        given its budget anew.
        """
        return self._folder.audit.replies(self._run, any_protocol=bool(self._study.privacy))
