"""The one function through which a reply leaves a site."""

from typing import Any, Protocol

from causalrff.client.site.noise import with_noise
from causalrff.client.site.policy import Policy, noisy_refusal_reasons, refusal_reasons
from causalrff.common.errors import MalformedError
from causalrff.common.queries import queries_for
from causalrff.common.queries.base import Query
from causalrff.common.queries.private.census import COUNT, Counts, Unasked
from causalrff.common.queries.private.release import Release
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Record
from causalrff.proto.v1 import causalrff_pb2 as wire

AnyQuery = Query[Any, Any]


class Refusal(Exception):
    """Only `code` leaves the site. The detail and the cause may hold patients' values."""

    def __init__(self, code: wire.Code, detail: str = "") -> None:
        super().__init__(detail)
        self.code = code


class Books(Protocol):
    """A site's account of one run."""

    def check_consent(self) -> None:
        """Raise `Refusal` unless the plan is approved on the data as it is now."""

    def rounds(self, operation: AnyQuery) -> int:
        """How many distinct requests for this operation have been answered."""

    def earlier_reply(self, operation: AnyQuery, request: Record) -> Record | None:
        """What was sent for this very request, if it was asked before."""

    def record(self, operation: AnyQuery, request: Record, reply: Record) -> None:
        """Make a lasting note of a reply that is about to leave, if consent still holds."""


class Gate:
    """One run's only way to a site's rows. There is none for a study that the policy refuses."""

    def __init__(self, rows: Rows, policy: Policy, books: Books) -> None:
        if reasons := refusal_reasons(policy, rows.study, rows.cohort):
            raise Refusal(wire.AGAINST_POLICY, "; ".join(reasons))
        self._rows = rows
        self._policy = policy
        self._books = books
        self._counts: Record | None = None  # the noisy ones that a private run began with
        self._operations = queries_for(rows.study)

    def operation(self, name: str) -> AnyQuery:
        if name not in self._operations:
            raise Refusal(wire.BAD_REQUEST, "the plan has no such operation")
        return self._operations[name]

    def answer(self, name: str, request: Record) -> Record:
        """The reply, checked and recorded. Any failure is a `Refusal`."""
        operation, books, study = self.operation(name), self._books, self._rows.study
        malformed = wire.BAD_REQUEST
        try:
            books.check_consent()
            operation.check_request(study, request)
            reply = books.earlier_reply(operation, request)
            if reply is None:
                if books.rounds(operation) >= operation.max_rounds:
                    raise Refusal(wire.TOO_MANY_ROUNDS, f"{name} allows {operation.max_rounds}")
                reply = self._compute(operation, request)
                malformed = wire.BAD_REPLY
                operation.check_reply(study, request, reply)
            books.record(operation, request, reply)
            if operation is COUNT:
                self._counts = reply
        except Refusal:
            raise
        except MalformedError as fault:
            raise Refusal(malformed, f"{name}: {fault}") from fault
        except OSError as error:
            raise Refusal(wire.CANNOT_RECORD, str(error)) from error
        except Exception as error:
            raise Refusal(wire.COMPUTATION_FAILED, f"{name}: {error!r}") from error
        return reply

    def _compute(self, operation: AnyQuery, request: Record) -> Record:
        rows, study = self._rows, self._rows.study
        if not isinstance(operation, Release):
            plain: Record = operation.compute(rows, request)
            return plain
        if operation.name != COUNT.name:
            counts = self._counts = self._counts or self._books.earlier_reply(COUNT, Unasked())
            if not isinstance(counts, Counts):
                raise Refusal(wire.BAD_REQUEST, "a private run must begin with its count")
            noise = COUNT.noise(study)["arms"]
            if reasons := noisy_refusal_reasons(self._policy, counts.arms, noise):
                raise Refusal(wire.AGAINST_POLICY, "; ".join(reasons))
        noisy: Record = with_noise(operation, study, operation.compute(rows, request))
        return noisy
