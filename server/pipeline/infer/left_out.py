"""Results of the sites that took part, as those of the plan that named more."""

from dataclasses import replace
from typing import TypeVar

from causalrff.common.names import quoted
from causalrff.common.results import Caution, Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.feasibility import LeftOut
from causalrff.common.results.model import Model
from causalrff.common.study.plan import Study

_MOST_NAMED = 5  # as in other warnings

DescribedT = TypeVar("DescribedT", Results, Diagnostics)


def under_plan(
    plan: Study, left_out: list[LeftOut], results: Results, model: Model
) -> tuple[Results, Model]:
    """The `results` and `model` of a run of this `plan` that went on without those `left_out`."""
    if not (left_out or plan.target):
        return results, model
    stamped = results.manifest.model_copy(update={"plan_hash": plan.plan_hash})
    results = results.model_copy(update={"manifest": stamped, "study": plan})
    results = naming_left_out(plan, left_out, results)
    return results, replace(model, study=plan)


def naming_left_out(plan: Study, left_out: list[LeftOut], found: DescribedT) -> DescribedT:
    """What was `found` under this `plan`, with the names of the sites that were `left_out`."""
    if not left_out:
        return found
    named = "; ".join(f"{quoted(each.site)} ({each.reason})" for each in left_out[:_MOST_NAMED])
    more = f"; and {len(left_out) - _MOST_NAMED} more" * (len(left_out) > _MOST_NAMED)
    warning = Caution(
        code="sites_left_out",
        message=f"The study went on without {named}{more}. Every estimate and table is of the "
        "other sites' patients alone.",
    )
    changes = {"study": plan, "left_out": left_out, "warnings": [warning, *found.warnings]}
    return found.model_copy(update=changes)
