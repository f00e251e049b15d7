"""The fixed codes by which a site speaks of itself, and what each means."""

from causalrff.proto.v1 import causalrff_pb2 as wire

PAUSES = {
    wire.ABSENT: "it is not connected",
    wire.UNAPPROVED: "its steward has not approved this plan",
    wire.APPROVAL_OUTDATED: "its approval no longer holds, and its steward must approve again",
    wire.FILES_UNREADABLE: "it cannot read its data, mapping or policy; its own log says why",
    wire.CANNOT_RECORD: "it cannot write its audit log, perhaps for want of disk space",
}
ENDINGS = {
    wire.WITHDRAWN: "its steward withdrew from this plan",
    wire.AGAINST_POLICY: "its policy refuses this study; its own log says why",
    wire.TOO_SMALL: "it is too small for its policy, with too few patients in all or in an arm",
    wire.DATA_CHANGED: "its data changed during the run; submit the study again",
    wire.BAD_PLAN: "it cannot accept the plan as sent; check that both run the same release",
    wire.BAD_REQUEST: "it refused a request that the plan does not allow",
    wire.BAD_KEY: "it could not verify another site's key for the masks; its own log says why",
    wire.TOO_MANY_ROUNDS: "it refused more rounds than the plan allows",
    wire.BAD_REPLY: "its reply was malformed or not finite, so it withheld it",
    wire.COMPUTATION_FAILED: "its computation failed; its own log says why",
}


def meaning(code: wire.Code) -> str:
    """What a `code` says of a site, as a clause about "it"."""
    return (PAUSES | ENDINGS).get(code, "it answered with an unknown code")
