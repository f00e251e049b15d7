"""The table of codes, and results of a study with chosen codes as those of its plan."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from causalrff.common.models.code_choice import chance_limit
from causalrff.common.names import counted, listed, quoted
from causalrff.common.privacy.cells import ALL_BUT_FEW
from causalrff.common.queries.codes.balance import CodeBalanceSums
from causalrff.common.queries.scoring.score import Scoring
from causalrff.common.records import Array
from causalrff.common.results import Caution, Results
from causalrff.common.results.codes import CodeLine, Codes, SiteCodes
from causalrff.common.results.diagnostics import IMBALANCE
from causalrff.common.study.codes import CODE_COUNT, CODE_PREFIX
from causalrff.common.study.plan import Study
from causalrff.common.study.with_codes import plan_of
from causalrff.server.pipeline.codes import ChosenCodes
from causalrff.server.pipeline.infer.left_out import DescribedT
from causalrff.server.pipeline.infer.result_warnings import gravest_first

_GRAVE_BIAS = 0.5  # in standard errors: a 95% interval then covers 92% of the time


def with_code_table(
    found: DescribedT, codes: ChosenCodes, sums: CodeBalanceSums, scoring: Scoring
) -> DescribedT:
    """What a `scoring` has `found` with the chosen `codes`, and the `sums` of their balance."""
    plan: Study = plan_of(found.study)
    table: Codes = Codes(
        common=len(codes.choice.flags),
        screened=int(codes.z.any(axis=0).sum()),
        chosen=list(codes.choice.names),
        sites={
            site: SiteCodes(
                common=int(each.common[0]),
                patients_without=int(each.without) if each.without >= 0 else None,
                unmatched_ids=int(each.unmatched) if each.unmatched >= 0 else None,
            )
            for site, each in zip(plan.sites, codes.sites, strict=True)
        },
        bias_left=None if plan.blinded or scoring.code_shift else float(codes.bias_left),
        all_at_home=bool(scoring.code_shift),
        balance=list(_lines(plan, codes, sums)),
    )
    warnings = [*found.warnings, *_data_warnings(plan, codes), *_choice_warnings(table, codes)]
    warnings = gravest_first(warnings)
    changes: dict[str, Any] = {"study": plan, "codes": table, "warnings": warnings}
    # Hundreds of codes would bury the plan's own covariates, and they have a table of their own.
    for name in ("baseline", "site_baseline", "balance"):
        lines = getattr(found, name)
        changes[name] = [each for each in lines if not each.covariate.startswith(CODE_PREFIX)]
    if isinstance(found, Results):
        changes["manifest"] = found.manifest.model_copy(update={"plan_hash": plan.plan_hash})
    return found.model_copy(update=changes)


def _lines(plan: Study, codes: ChosenCodes, sums: CodeBalanceSums) -> Iterator[CodeLine]:
    among = np.maximum(sums.among, 1e-9)
    plain, weighted = np.clip([sums.plain / among, sums.weighted / among.sum(axis=0)], 0, 1)
    variances = plain * (1 - plain)
    # As for a covariate, both differences have the unweighted spread below them.
    sd = np.sqrt((variances[1:] + variances[0]) / 2)
    # A code that all of one arm have, and none of another, has no spread within them.
    sd = np.where(sd > 1e-7, sd, np.abs(plain[1:] - plain[0]) / 2)
    before, after = (
        _largest((each[1:] - each[0]) / np.where(sd > 1e-7, sd, np.inf))
        for each in (plain, weighted)
    )
    treatment, outcome = _largest(codes.z[:-1]), codes.z[-1]
    shown, chosen = sums.among.min(axis=0) > 0.5, codes.choice.chosen.tolist()
    for turn, at in enumerate([*chosen, *np.setdiff1d(np.flatnonzero(shown), chosen)]):
        yield CodeLine(
            code=codes.choice.vocabulary.names[at],
            chosen=turn < len(chosen),
            treatment_z=treatment[at] or None,
            outcome_z=outcome[at] or None,
            shares=dict(zip(plan.arms, plain[:, at].tolist(), strict=True)) if shown[at] else {},
            before=before[at] if shown[at] else None,
            after=after[at] if shown[at] else None,
            flagged=bool(abs(after[at]) > IMBALANCE),
        )


def _largest(values: Array) -> Array:
    """Of each column's `values`, the one that is furthest from zero."""
    return np.asarray(values[np.abs(values).argmax(axis=0), range(values.shape[1])])


def _data_warnings(plan: Study, codes: ChosenCodes) -> Iterator[Caution]:
    sites = dict(zip(plan.sites, codes.sites, strict=True))
    if unmatched := {site: int(each.unmatched) for site, each in sites.items() if each.unmatched}:
        yield unmatched_warning(_at_sites(unmatched))
    if without := {site: int(each.without) for site, each in sites.items() if each.without}:
        yield Caution(
            code="patients_without_codes",
            message=f"Some patients have no code ({_at_sites(without, 'about ')}). They stay in "
            f"the study, with 0 as their {CODE_COUNT}. If their codes are unknown instead, any "
            "confounding by those codes remains.",
        )


def unmatched_warning(count: str) -> Caution:
    """The warning that ids, whose `count` is in words, are no patient's."""
    return Caution(
        code="codes_unmatched",
        message=f"Some ids in the table of codes match no patient ({count}), so their codes are "
        "not used. If that is unexpected, check that both tables write ids alike.",
    )


def _at_sites(counts: dict[str, int], about: str = "", most: int = 5) -> str:
    def words(count: int) -> str:
        if count > 0:
            return f"{about}{count:,}"
        return "nearly all" if count == ALL_BUT_FEW else "a few"

    phrases = [f"{words(count)} at {quoted(site)}" for site, count in counts.items()]
    rest = f"; and some at {counted(len(phrases) - most, 'more site')}"
    return "; ".join(phrases[:most]) + rest * (len(phrases) > most)


def _choice_warnings(table: Codes, codes: ChosenCodes) -> Iterator[Caution]:
    if table.all_at_home:
        yield Caution(
            code="codes_confound",
            message=f"Beyond the {counted(len(table.chosen), 'code')} that were chosen, others "
            "confound together, though each is too rare or too faint to choose. So each site also "
            "adjusted the doubly robust estimates for all of its own codes, which widens their "
            "intervals. Some bias may remain, above all in patients' own effects. Merging codes "
            "into broader ones would help.",
        )
    elif (table.bias_left or 0) > _GRAVE_BIAS or (codes.crowded_out and table.bias_left is None):
        size = f"by up to about {table.bias_left or 0:.1f} standard errors"
        yield Caution(
            code="codes_confound",
            message=f"Beyond the {counted(len(table.chosen), 'code')} that were chosen, others "
            f"together may still bias the estimate{f' {size}' * bool(table.bias_left)}. Raise "
            "`most` in [codes], add patients, or merge codes into broader ones.",
        )
    limit, lines = chance_limit(table.screened), table.balance
    apart = [
        c.code for c in lines if c.flagged and not c.chosen and (c.treatment_z or 0) ** 2 > limit
    ]
    if apart:
        yield Caution(
            code="codes_imbalanced",
            message=f"After weighting, the arms still differ in {counted(len(apart), 'code')} "
            f"({listed(apart, 5)}). They were not adjusted for, since they show no link with the "
            "outcome, or there was no room. If one is a known confounder, make it a covariate. If "
            "it records the treatment itself, list it under `exclude` in [codes].",
        )
