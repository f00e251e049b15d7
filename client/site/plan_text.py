"""A plan in the words that a data steward decides on."""

import textwrap

from causalrff.common.names import printable
from causalrff.common.queries import queries_for
from causalrff.common.study.plan import Covariate, Criterion, Study

_CONFOUNDING = {
    "measured": "the covariates are taken to hold every confounder",
    "latent": "the covariates are taken as signs of a hidden confounder",
}


def describe_plan(study: Study) -> str:
    """What the study asks, which columns it reads, and what would leave. Safe for a terminal."""
    treatment, outcome = study.treatment, study.outcome
    whom = "treated patients" if study.estimand == "att" else "all eligible patients"
    event = (
        f"{outcome.event} against {outcome.no_event}" if outcome.type == "binary" else "a number"
    )
    eligible = [f"{name} ({_range(rule)})" for name, rule in study.eligibility.items()]
    settings = study.model.model_dump() | {"probability": treatment.probability, "seed": study.seed}
    facts = {
        "Study": study.name,
        "Plan": study.plan_hash,
        "Sites": ", ".join(study.sites) or "none named yet",
        "Question": f"the effect of {treatment.column} ({treatment.treated} against "
        f"{treatment.control}) on {outcome.column} ({event}), among {whom}",
        "Eligible": "; ".join(eligible) or "every row with a treatment and an outcome",
        "Covariates": "; ".join(f"{name} ({_range(c)})" for name, c in study.covariates.items()),
        "Subgroups": ", ".join(study.subgroups) or "none",
        "Method": _CONFOUNDING[study.confounding],
        "Settings": ", ".join(f"{k} {v}" for k, v in settings.items() if v is not None),
    }
    if study.id:
        facts["Identifier"] = f"{study.id}, to refuse duplicate patients; it never leaves"
    if study.cluster:
        facts["Cluster"] = f"{study.cluster}, whose rows count together; its labels never leave"
    lines = [_paragraph(f"{label}:".ljust(12), text) for label, text in facts.items()]
    lines += ["", "What would leave this site:"]
    for name, operation in queries_for(study).items():
        times = "once" if operation.max_rounds == 1 else f"up to {operation.max_rounds} times"
        lines.append(_paragraph("  - ", f"{name}, {times}: {operation.sends}"))
    caution = (
        "No row leaves. Yet sums and gradients are not anonymous: from them a curious "
        "coordinator can learn about single patients, above all at a small site."
    )
    if privacy := study.privacy:
        caution = (
            f"No row leaves, and this site adds noise to every number that does. All of one run is "
            f"differentially private for each row, with ε = {privacy.epsilon:g} and δ = "
            f"{privacy.delta:g}, whatever the coordinator does. Every run costs that again."
        )
    return "\n".join([*lines, "", _paragraph("", caution)])


def _range(column: Covariate | Criterion) -> str:
    parts: list[str] = [column.type] if isinstance(column, Covariate) else []
    if isinstance(column, Covariate) and column.role == "confounder":
        parts.append("a confounder")
    if column.levels:
        parts.append(" or ".join(column.levels))
    if column.min is not None:
        parts.append(f"from {column.min:g}")
    if column.max is not None:
        parts.append(f"up to {column.max:g}")
    return ", ".join(parts)


def _paragraph(lead: str, text: str) -> str:
    return textwrap.fill(
        printable(text), 96, initial_indent=lead, subsequent_indent=" " * len(lead)
    )
