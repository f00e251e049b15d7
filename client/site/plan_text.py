"""A plan in the words that a data steward decides on."""

import textwrap
from collections.abc import Sequence

from causalrff.common.names import listed, printable
from causalrff.common.queries.base import AnyQuery, SummedQuery
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.study.analyses import Analysis
from causalrff.common.study.codes import CodeSettings
from causalrff.common.study.further import FurtherOutcome
from causalrff.common.study.plan import Covariate, Criterion, Outcome, Study

_CONFOUNDING = {
    "measured": "the covariates are taken to hold every confounder",
    "latent": "the covariates are taken as signs of a hidden confounder",
}
_RULES = (
    "No row leaves, and neither do this site's own weights. The site itself enforces the cell "
    "rules: no sum is over fewer patients than its policy's min_cell, and each weight of a model "
    "has at least three rows behind it."
)
_PEERS = (
    "Some totals are over a peer group: the sites that turn out to be alike. If this site is in a "
    "group of one, those totals are its own figures, and the cell rules then apply to it alone."
)
_COMPANY = {
    1: "This is the study's only site, so the masks hide nothing: every total is this site's own "
    "figure, and the cell rules apply to it alone.",
    2: f"{_PEERS} With two sites, the other one and the coordinator could together take its part "
    "from a total, and have this site's. The cell rules allow for that.",
}
_ONE_ARM = (
    "Totals can be taken apart by arm, so only the sites that have this site's arm hide it. If "
    "there is none, that arm's totals are this site's own, and the cell rules apply to it alone."
)
_LEFT_ALONE = "With min_sites = 1 this may be the only site left, and every total is then its own."
_LIMITS = (
    "Totals are not anonymous. Someone who has a patient's whole record may tell whether it is in "
    "one, and two studies on nearly the same rows reveal their difference. Only a study with "
    "[privacy] has a formal bound."
)


def describe_plan(study: Study) -> str:
    """What `study` asks, which columns it reads, and what would leave. Safe for a terminal."""
    treatment, outcome = study.treatment, study.outcome
    event = outcome.kind.words
    if outcome.kind.is_risk:
        event += f": {outcome.event} against {outcome.labels[0]}"
    eligible = [f"{name} ({_range(rule)})" for name, rule in study.eligibility.items()]
    settings = study.model.model_dump() | {"probability": treatment.probability, "seed": study.seed}
    facts = {
        "Study": study.name,
        "Plan": study.plan_hash,
        "Sites": ", ".join(study.sites) or "none named yet",
        "Question": f"the effect of {treatment.column} ({treatment.compared}) "
        f"on {outcome.column} ({event}), among {study.population}",
        "Eligible": "; ".join(eligible) or "every row with a treatment",
        "Covariates": "; ".join(f"{name} ({_range(c)})" for name, c in study.covariates.items()),
        "Subgroups": ", ".join(study.subgroups) or "none",
        "Method": _CONFOUNDING[study.confounding],
        "Settings": ", ".join(f"{k} {v}" for k, v in settings.items() if v is not None),
    }
    if outcome.time_columns:
        facts["Follow-up"] = _follow_up(outcome)
    for label, further in (("Secondary", study.secondary), ("Controls", study.negative_controls)):
        if further:
            facts[label] = ". ".join(map(_further, further))
    if study.codes:
        facts["Codes"] = _codes(study.codes)
    if study.analyses:
        facts["Analyses"] = ". ".join(map(_variant, study.analyses))
    if study.benchmarks:
        facts["Benchmarks"] = f"{', '.join(study.benchmarks)}, for a hidden confounder's strength"
    if study.min_sites:
        facts["Sites"] += (
            f". It may go on with as few as {study.min_sites} of them, whichever they are"
        )
    if study.blinded:
        facts["Blinded"] = (
            "no outcome is used until the analyst has seen the diagnostics, and unblinds"
            + ", except the negative controls" * bool(study.negative_controls)
        )
    if study.external_controls:
        facts["External"] = "each site has one arm, and is compared with the other arm's sites"
    if study.target:
        facts["Target"] = (
            f"{study.target}, which reads only covariates, and sends only `population`"
        )
    if outcome.better:
        facts["Targeting"] = f"whom to treat, where a {outcome.better} outcome is better"
    if study.id:
        facts["Identifier"] = f"{study.id}, to refuse duplicate patients; it never leaves"
    if study.cluster:
        facts["Cluster"] = f"{study.cluster}, whose rows count together; its labels never leave"
    lines = [_paragraph(f"{label}:".ljust(12), text) for label, text in facts.items()]
    return "\n".join([*lines, "", *_what_leaves(study)])


def _what_leaves(study: Study) -> list[str]:
    queries = queries_for(study).values()
    own = [query for query in queries if not isinstance(query, SummedQuery)]
    summed = [query for query in queries if isinstance(query, SummedQuery)]
    if privacy := study.privacy:
        promise = (
            f"No row leaves, and this site adds noise to every number that does. All of one run is "
            f"differentially private for each row, with ε = {privacy.epsilon:g} and δ = "
            f"{privacy.delta:g}, whatever the coordinator does. Every run costs that again."
        )
        return ["What would leave this site, with noise:", *_items(own), _paragraph("", promise)]
    sites = len(study.without(()).sites)  # a target hides nobody
    fewest = study.min_sites or sites
    company = _COMPANY.get(fewest, _PEERS)
    if fewest == 1 < sites:
        company = f"{_COMPANY[2]} {_LEFT_ALONE}"
    if study.external_controls:
        company = _ONE_ARM
    return [
        "What would leave this site as its own figures:",
        *_items(own),
        "What would leave it masked, to be read only in a total with other sites':",
        *_items(summed),
        *(_paragraph("", text) + "\n" for text in (_RULES, company)),
        _paragraph("", _LIMITS),
    ]


def _items(queries: Sequence[AnyQuery]) -> list[str]:
    lines = []
    for query in queries:
        times = "once" if query.max_rounds == 1 else f"up to {query.max_rounds} times"
        lines.append(_paragraph("  - ", f"{query.name}, {times}: {query.sends}"))
    return [*lines, ""]


def _codes(codes: CodeSettings) -> str:
    which = "the name of each that is common here leaves, and no other's"
    if codes.vocabulary:
        which = f"it reads only these {len(codes.vocabulary):,}: {listed(codes.vocabulary, 20)}"
    excluded = f" It never reads {listed(codes.exclude, 20)}." * bool(codes.exclude)
    return (
        f"this site's table of patient id and {codes.column}; {which}.{excluded} Up to "
        f"{codes.most:,} are chosen as covariates, and so is each patient's number of codes"
    )


def _variant(analysis: Analysis) -> str:
    changes = [f"{name}: {_range(rule)}" for name, rule in analysis.eligibility.items()]
    if analysis.covariates is not None:
        changes.append(f"adjusted for {', '.join(analysis.covariates) or 'nothing'}")
    changes += [f"estimand {analysis.estimand}"] if analysis.estimand else []
    return f"{analysis.name} ({'; '.join(changes)})"


def _further(outcome: FurtherOutcome) -> str:
    event = f": {outcome.event} against {outcome.labels[0]}" if outcome.labels else ""
    timed = f", followed by {_follow_up(outcome)}" if outcome.time_columns else ""
    return f"{outcome.name}: the effect on {outcome.column} ({outcome.kind.words}{event}){timed}"


def _follow_up(outcome: Outcome) -> str:
    source = outcome.time or f"from {outcome.start} to {outcome.end}"
    competing = f"; {' or '.join(outcome.competing)} is a competing event" * bool(outcome.competing)
    return (
        f"{source}, with risks compared at {outcome.horizon:g} {outcome.time_unit}; "
        f"{outcome.censored} means censored{competing}. No patient's time or date leaves"
    )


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
