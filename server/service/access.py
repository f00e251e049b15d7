"""The check of every call: its certificate against the allowlist, its role, and its version."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import grpc
from cryptography import x509

from causalrff import __version__
from causalrff.common.names import quoted
from causalrff.common.storage import keys
from causalrff.common.storage.logs import log
from causalrff.proto.channels import PROTOCOL, PROTOCOL_KEY
from causalrff.proto.limits import MAX_CALLS
from causalrff.server.pki.members import Member, Members
from causalrff.server.service.metrics import Metrics

Call = grpc.aio.ServicerContext[Any, Any]


def barred_words(member: Member) -> str:
    """What to tell a `member` whose certificate is revoked or expired."""
    return (
        f"the certificate of {quoted(member.name)} is {member.fault}. "
        "Ask the operator for a new invite."
    )


def metadata(call: Call) -> dict[str, str | bytes]:
    """What the caller sent with a `call`, by key."""
    return dict(tuple(call.invocation_metadata() or ()))


class Access:
    """Admits calls by the allowlist of `members`, and counts refusals in `metrics`.

    A member that is turned away for its release is noted in `mismatched`, in words for a run's
    status.
    """

    def __init__(self, members: Members, metrics: Metrics, mismatched: dict[str, str]) -> None:
        self._members = members
        self._metrics = metrics
        self._mismatched = mismatched
        self._calls: Counter[str] = Counter()

    async def member(self, call: Call) -> Member:
        """Who makes this `call`.

        TLS has shown who signed the certificate, not that it still holds.
        """
        (pem,) = call.auth_context()["x509_pem_cert"]
        member = self._members.holder(keys.fingerprint(x509.load_pem_x509_certificate(pem)))
        if member is None:
            reason = "this certificate is not on the coordinator's allowlist. Enrol again."
            await self.refuse(call, grpc.StatusCode.UNAUTHENTICATED, reason)
        if member.fault:
            await self.refuse(call, grpc.StatusCode.UNAUTHENTICATED, barred_words(member))
        return member

    @asynccontextmanager
    async def caller(self, call: Call, role: keys.Role | None) -> AsyncIterator[Member]:
        """Admit a `call` for as long as it lasts. A `role` of None is any member's health check."""
        member = await self.member(call)
        if role and member.role != role:
            reason = f"{quoted(member.name)} has the role {member.role}, and this needs {role}."
            await self.refuse(call, grpc.StatusCode.PERMISSION_DENIED, reason)
        if role and (spoken := metadata(call).get(PROTOCOL_KEY)) != PROTOCOL:
            await self._refuse_release(call, member, str(spoken))
        if self._calls[member.name] >= MAX_CALLS:
            reason = f"{quoted(member.name)} has {MAX_CALLS} calls open, which is the limit."
            await self.refuse(call, grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        self._calls[member.name] += 1
        try:
            yield member
        finally:
            self._calls[member.name] -= 1

    async def _refuse_release(self, call: Call, member: Member, protocol: str) -> NoReturn:
        if protocol in map(str, range(int(PROTOCOL))):
            state = f"it runs an older release, and must upgrade to CausalRFF {__version__}"
            mend = f"Upgrade this installation to {__version__}. Your folder carries over as it is."
        else:
            state = "it runs a newer release, so the coordinator must upgrade"
            mend = "Ask its operator to upgrade it to your release."
        self._mismatched[member.name] = state
        reason = (
            f"version mismatch: the coordinator runs CausalRFF {__version__}, with protocol "
            f"{PROTOCOL}. {mend}"
        )
        await self.refuse(call, grpc.StatusCode.FAILED_PRECONDITION, reason)

    async def refuse(self, call: Call, code: grpc.StatusCode, reason: str) -> NoReturn:
        """End a `call` with this `code` and `reason`, and log that."""
        self._metrics.refusals.labels(code.name.lower()).inc()
        log.warning("call refused", extra={"peer": call.peer(), "reason": reason})
        await call.abort(code, reason)
