"""A daemon's account of one run, kept in the site's database."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.gate import AnyQuery, Refusal
from causalrff.client.site.ledger import OverBudget
from causalrff.client.site.policy import Policy
from causalrff.common.queries.private.release import Release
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


class RunBooks:
    """They hold for one state of the site's files."""

    def __init__(self, folder: SiteFolder, run: str, study: Study, policy: Policy) -> None:
        self._folder = folder
        self._run = run
        self._study = study
        self._plan = study.plan_hash
        self._policy = policy
        self._automatic = policy.approval == "automatic"
        self.fingerprint: bytes | None = None
        self.check_consent()  # first, so that an unapproved plan costs no pass over the data
        self.fingerprint = folder.fingerprint(study, run)
        self.check_consent()
        with _within_budget():  # now, so that no other site spends on a run that cannot finish
            folder.ledger.check(study, policy, run)
        self._answered = folder.audit.replies(run)
        self._rounds = Counter(name for name, _ in self._answered)

    def check_consent(self) -> None:
        code = self._folder.consent.standing(self._run, self.fingerprint, self._automatic)
        if code != wire.READY:
            raise Refusal(code)

    def rounds(self, operation: AnyQuery) -> int:
        return self._rounds[operation.name]

    def earlier_reply(self, operation: AnyQuery, request: Record) -> Record | None:
        number = self._answered.get((operation.name, request.digest.hex()))
        if number is None:
            return None
        reply: Record = operation.reply.from_arrays(from_bytes(self._folder.audit.reply(number)))
        return reply

    def record(self, operation: AnyQuery, request: Record, reply: Record) -> None:
        assert self.fingerprint
        folder, asked = self._folder, (operation.name, request.digest.hex())
        with folder.database.transaction():
            # The steward may have withdrawn during the computation, and cannot during this.
            self.check_consent()
            if asked in self._answered:
                folder.audit.append("repeated", self._plan, self._run, *asked)
                return
            if not self._answered:
                folder.consent.join(self._run, self._plan, self.fingerprint)
            if isinstance(operation, Release):
                if folder.audit.replies(self._run) != self._answered:
                    raise Refusal(wire.BAD_REQUEST, "another worker has answered for this run")
                with _within_budget():
                    share = operation.share(self._study)
                    folder.ledger.spend(self._run, self._study, self._policy, share)
            sent = to_bytes(reply.arrays())
            number = folder.audit.append("replied", self._plan, self._run, *asked, sent)
        self._answered[asked] = number
        self._rounds[operation.name] += 1
