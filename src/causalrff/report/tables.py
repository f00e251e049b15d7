"""The report's tables as CSV, in the units of results.json. What is withheld is blank."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from causalrff.common.data.spreadsheet import keep_as_text
from causalrff.common.results import Estimate, Results
from causalrff.common.results.diagnostics import ARM_NAMES, SiteOverlap
from causalrff.common.results.estimates import Contrasts, Effects
from causalrff.common.results.further import FurtherEffect, OutcomeEffect
from causalrff.report.arms import ArmWording, arm_columns, by_comparison, of_arm
from causalrff.report.codes import code_rows, site_code_rows

Row = Mapping[str, Any]
TableMaker = Callable[[Results], Iterable[Row]]


def render_tables(results: Results) -> dict[str, str]:
    """The name and text of each CSV file for `results`."""
    return {name: csv_text(list(TABLES[name](results))) for name in table_names(results)}


def table_names(results: Results) -> list[str]:
    """The names of the CSV files for `results`. A table with no rows has no file."""
    return [name for name, table in TABLES.items() if any(table(results))]


def csv_text(rows: list[Row]) -> str:
    """The `rows`, which all have the same keys, as a CSV file."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [keep_as_text(cell) if isinstance(cell, str) else cell for cell in line]
        for line in (rows[0], *(row.values() for row in rows))
    )
    return text.getvalue()


def _estimates(effects: Effects, **keys: Any) -> Iterator[Row]:
    return ({**keys, "estimator": name, **vars(each)} for name, each in effects.items())


def _measures(contrasts: Contrasts, **keys: Any) -> Iterator[Row]:
    for name, contrast in contrasts.items():
        for measure, each in vars(contrast).items():
            if each is not None:
                yield {**keys, "analysis": name, "measure": measure, **vars(each)}


def _by_comparison(table: TableMaker) -> TableMaker:
    """With more than two arms, a `table` of two has each comparison's rows, after its arm."""

    def rows(results: Results) -> Iterator[Row]:
        if not results.study.has_several_arms:
            yield from table(results)
            return
        for each in by_comparison(results):
            names = ArmWording.of(each).names
            for row in table(each):
                label = {"arm": names[row["arm"]]} if "arm" in row else {}
                yield {"comparison": names["treated"], **row, **label}

    return rows


def _comparisons(results: Results) -> Iterator[Row]:
    for each in results.comparisons:
        keys = {"arm": each.arm, "reference": results.study.treatment.labels[0]}
        yield keys | vars(each.effect) | each.model_dump(include={"p_value", "holm_p_value"})


def _targeting(results: Results) -> Iterator[Row]:
    if not (found := results.targeting):
        return
    lines: list[tuple[str, object, bool | None, Estimate]] = [("autoc", None, None, found.autoc)]
    lines += [("fifth", each.fifth, None, each.effect) for each in found.fifths]
    lines += [("curve", each.share, None, each.benefit) for each in found.curve]
    lines += [("leaf", each.words, each.treat, each.effect) for each in found.rule.leaves]
    lines += [("gain", "all", None, found.rule.gain_over_all)]
    lines += [("gain", "none", None, found.rule.gain_over_none)]
    for measure, which, treat, each in lines:
        yield {"measure": measure, "which": which, "treat": treat, **vars(each)}


def _sites(results: Results) -> Iterator[Row]:
    for site, patients in results.sites.items():
        sent = results.manifest.sent[site]
        arms = {f"rows_{arm}": rows for arm, rows in patients.arms.items()}
        counts = patients.model_dump(exclude={"arms", *(ARM_NAMES if arms else ())})
        yield {"site": site, **counts, **arms, "replies": sent.replies, "bytes_sent": sent.bytes}


def _site_effects(results: Results) -> Iterator[Row]:
    for site, effects in results.site_effects.items():
        yield from _estimates(effects, site=site)


def _subgroups(results: Results) -> Iterator[Row]:
    for group in results.subgroups or []:
        keys = group.model_dump(include={"covariate", "level", "interaction_p"})
        yield from _estimates(group.effects, **keys)


def _contrasts(results: Results) -> Iterator[Row]:
    yield from _measures(results.contrasts or {}, site=None, covariate=None, level=None)
    for site, contrasts in (results.site_contrasts or {}).items():
        yield from _measures(contrasts, site=site, covariate=None, level=None)
    for each in results.subgroups or []:
        yield from _measures(each.contrasts, site=None, covariate=each.covariate, level=each.level)


def _arms(results: Results) -> Iterator[Row]:
    for name, arm in (results.arms or {}).items():
        means = {"crude": arm.crude, "doubly_robust": arm.doubly_robust}
        yield from _estimates(means, arm=name, patients=arm.rows, events=arm.events)


def _ratios(results: Results) -> Iterator[Row]:
    for name, effects in (results.ratios or {}).items():
        yield from _estimates(effects, ratio=name)


def _leaving_out(results: Results) -> Iterator[Row]:
    found: dict[str, Estimate] = results.between_sites.leaving_out if results.between_sites else {}
    return ({"without_site": site, **vars(each)} for site, each in found.items())


def _baseline(results: Results) -> Iterator[Row]:
    for line in results.baseline or []:
        arms = {arm: of_arm(line, arm) for arm in arm_columns(results)}
        cells = {f"{arm}_{key}": v for arm, cell in arms.items() for key, v in vars(cell).items()}
        yield {"covariate": line.covariate, "kind": line.kind, "level": line.level, **cells}


def _site_baseline(results: Results) -> Iterator[Row]:
    for line in results.site_baseline or []:
        keys = line.model_dump(exclude={"sites"})
        yield from ({**keys, "site": site, **vars(cell)} for site, cell in line.sites.items())


def _balance(results: Results) -> Iterator[Row]:
    for line in results.balance or []:
        means = {f"{arm}_weighted": line.weighted.get(arm) for arm in ARM_NAMES}
        yield line.model_dump(exclude={"weighted"}) | means


def _overlap(results: Results) -> Iterator[Row]:
    if results.overlap is None:
        return
    groups: list[tuple[str | None, SiteOverlap]] = [(None, results.overlap)]
    for site, found in [*groups, *results.overlap.sites.items()]:
        row: dict[str, Any] = {"site": site, "share_clipped": found.share_clipped}
        for name, arm in (("treated", found.treated), ("control", found.control)):
            row[f"{name}_effective_rows"] = arm.effective_rows
            for percentile, value in zip((10, 50, 90), arm.propensity or [None] * 3, strict=True):
                row[f"{name}_propensity_p{percentile}"] = value
        yield row


def _by_site(key: str, entries: Iterable[Any] | None) -> Iterator[Row]:
    """A blank site stands for all of them."""
    for entry in entries or []:
        for site, rows in [(None, entry.rows), *entry.sites.items()]:
            yield {key: getattr(entry, key), "site": site, "rows": rows}


def _unrecorded(results: Results) -> Iterator[Row]:
    for entry in results.unrecorded or []:
        for site in entry.sites:
            yield {"covariate": entry.covariate, "level": entry.level, "site": site}


def _transfer(results: Results) -> Iterator[Row]:
    transfer = results.transfer
    for site, factors in zip(transfer.sites, transfer.factors, strict=False):
        # The first heading is blank, which no site's name can be.
        yield {"": site, **dict(zip(transfer.sites, factors, strict=True))}
    for number, group in enumerate([] if transfer.factors else transfer.groups, 1):
        size = len(group.sites)
        yield {"group": number, "sites": size, "within": group.within, "between": transfer.between}


def _peer_groups(results: Results) -> Iterator[Row]:
    for number, group in enumerate(results.transfer.groups, 1):
        yield from ({"site": site, "group": number} for site in group.sites)


def _missing_outcomes(results: Results) -> Iterator[Row]:
    for name, arm in (results.missing_outcomes or {}).items():
        overall = arm.model_dump(exclude={"sites"})
        yield {"arm": name, "site": None, **overall}
        for site, rows in arm.sites.items():
            yield {"arm": name, "site": site, **dict.fromkeys(overall), "rows": rows}


def _missing_confounders(results: Results) -> Iterable[Row]:
    return map(vars, results.missing_confounders.covariates if results.missing_confounders else [])


def _modifiers(results: Results) -> Iterator[Row]:
    for modifier in results.modifiers or []:
        for curve in modifier.curves:
            keys = {"covariate": modifier.covariate, "site": curve.site}
            for line in zip(modifier.values, curve.effect, curve.low, curve.high, strict=True):
                yield keys | dict(zip(("value", "effect", "low", "high"), line, strict=True))


def _curves(results: Results) -> Iterator[Row]:
    if found := results.survival:
        for estimator, curves in (("doubly_robust", found.curves), ("crude", found.crude_curves)):
            for arm, points in curves.items():
                yield from ({"estimator": estimator, "arm": arm, **vars(p)} for p in points)


def _over_time(results: Results) -> Iterator[Row]:
    if found := results.survival:
        measures = {f"restricted_mean_{arm}": each for arm, each in found.restricted_means.items()}
        measures |= {"restricted_mean": found.restricted_mean, "hazard_ratio": found.hazard_ratio}
        for name, each in measures.items():
            yield {"measure": name, **vars(each), "constant_p": vars(each).get("constant_p")}


def _follow_up(results: Results) -> Iterator[Row]:
    if found := results.survival:
        for site, arms in [(None, found.follow_up), *found.site_follow_up.items()]:
            yield from ({"site": site, "arm": arm, **vars(each)} for arm, each in arms.items())


def _further(effects: Iterable[OutcomeEffect]) -> Iterator[Row]:
    for each in effects:
        yield {
            "name": each.name,
            **vars(each.effect),
            **each.model_dump(exclude={"name", "effect", "risks", "risk_ratio"}),
            **(_risks(each) if isinstance(each, FurtherEffect) else {}),
        }


def _risks(found: FurtherEffect) -> Row:
    risks, ratio = found.risks or {}, found.risk_ratio or Estimate()
    return {
        **{f"{arm}_risk": risks.get(arm, Estimate()).estimate for arm in ARM_NAMES},
        "risk_ratio": ratio.estimate,
        "risk_ratio_low": ratio.ci_low,
        "risk_ratio_high": ratio.ci_high,
    }


def _effects(results: Results) -> Iterator[Row]:
    calibrated = {"calibrated": results.calibrated} if results.calibrated else {}
    return _estimates(results.effects | calibrated)


TABLES: dict[str, TableMaker] = {
    "comparisons.csv": _comparisons,
    "effects.csv": _by_comparison(_effects),
    "analyses.csv": _by_comparison(lambda results: _further(results.analyses)),
    "secondary.csv": _by_comparison(lambda results: _further(results.secondary)),
    "negative_controls.csv": _by_comparison(lambda results: _further(results.negative_controls)),
    "arms.csv": _arms,
    "ratios.csv": _by_comparison(_ratios),
    "curves.csv": _by_comparison(_curves),
    "survival.csv": _by_comparison(_over_time),
    "follow_up.csv": _by_comparison(_follow_up),
    "targeting.csv": _targeting,
    "sites.csv": _sites,
    "left_out.csv": lambda results: map(vars, results.left_out),
    "site_effects.csv": _by_comparison(_site_effects),
    "subgroups.csv": _by_comparison(_subgroups),
    "contrasts.csv": _by_comparison(_contrasts),
    "leaving_out.csv": _by_comparison(_leaving_out),
    "exclusions.csv": lambda results: _by_site("reason", results.exclusions),
    "baseline.csv": _baseline,
    "baseline_by_site.csv": _site_baseline,
    "missing.csv": lambda results: _by_site("covariate", results.missing),
    "missing_outcomes.csv": _by_comparison(_missing_outcomes),
    "missing_confounders.csv": _by_comparison(_missing_confounders),
    "unrecorded.csv": _unrecorded,
    "balance.csv": _by_comparison(_balance),
    "codes.csv": code_rows,
    "codes_by_site.csv": site_code_rows,
    "overlap.csv": _by_comparison(_overlap),
    "confounder_bounds.csv": lambda results: map(vars, results.confounder_bounds),
    "transfer.csv": _transfer,
    "peer_groups.csv": _peer_groups,
    "terms.csv": _by_comparison(lambda results: map(vars, results.terms or [])),
    "modifiers.csv": _by_comparison(_modifiers),
    "warnings.csv": lambda results: map(vars, results.warnings),
}

WITHOUT_OUTCOME = (
    "left_out.csv",
    "exclusions.csv",
    "baseline.csv",
    "baseline_by_site.csv",
    "missing.csv",
    "missing_outcomes.csv",
    "unrecorded.csv",
    "balance.csv",
    "codes.csv",
    "codes_by_site.csv",
    "overlap.csv",
    "negative_controls.csv",
    "warnings.csv",
)
"""Those that a blinded study's diagnostics have too."""
