"""A study, as it is submitted and offered."""

from pydantic import ValidationError

from causalrff.common.errors import MalformedError
from causalrff.common.records import expect
from causalrff.common.study.plan import Study
from causalrff.proto.limits import MAX_PLAN_BYTES

RUN_ID = "[0-9a-f]{12}"


def plan_json(study: Study) -> str:
    """The `study` as it is sent and stored."""
    return study.model_dump_json(exclude_defaults=True)


def parse_plan(plan: str) -> Study:
    """The study in the untrusted JSON `plan`. Raises `MalformedError` if it is not valid."""
    expect(len(plan) <= MAX_PLAN_BYTES, f"the plan is past the limit of {MAX_PLAN_BYTES:,} bytes")
    try:
        return Study.model_validate_json(plan)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise MalformedError(f"the plan is not valid: {place:.200}: {first['msg']:.500}") from None
