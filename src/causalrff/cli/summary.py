"""A study's results on the terminal: warnings first, then the effects and the transfer factors."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from causalrff.common.names import counted, printable

if TYPE_CHECKING:
    from causalrff.common.results import Described, Estimate, Results
    from causalrff.report.wording import Units

MOST_SITES = 20
MOST_IN_MATRIX = 10
LONGEST_NAME = 28


def print_summary(results: "Results") -> None:
    """Print the warnings, effects and transfer factors of `results` on standard output."""
    print("\n\n".join(_paragraphs(results)))


def _paragraphs(results: "Results") -> Iterator[str]:
    from causalrff.report import targeting, wording
    from causalrff.report.arms import by_comparison

    if results.warnings:
        lines = (f"Warning ({each.code}): {each.message}" for each in results.warnings)
        yield "\n".join(wrapped(line, indent="  ") for line in lines)
    yield wrapped(f"{wording.answer(results)} {wording.assumption(results)}")
    if results.blinding:
        yield wrapped(wording.blinding(results.blinding))
    if privacy := results.privacy:
        split = ", ".join(f"{name} {share:.0%}" for name, share in privacy.split.items())
        absent = [f"Absent: {each.what}. {each.why}" for each in results.absent]
        spent = f"Private, with epsilon {privacy.epsilon:g} and delta {privacy.delta:g}"
        lines = (line for line in [f"{spent}{split and ': '}{split}.", *absent])
        yield "\n".join(wrapped(line, indent="  ") for line in lines)
    has_sites = len(results.sites) > 1 and not results.external_controls
    if results.study.has_several_arms:
        yield _comparisons(results)
    for each in by_comparison(results):
        yield from comparison_heading(each)
        yield from _effects(each)
        yield from _over_time(each)
        yield from further_outcomes(each)
        yield from _bounds(each)
        if each.targeting:
            yield wrapped(f"{targeting.ranking(each)} {targeting.rule(each)}")
        if has_sites:
            yield from _sites(each)
    if has_sites:
        yield _transfer(results)


def _comparisons(results: "Results") -> str:
    from causalrff.report.wording import Units, bare_p_value

    units = Units.of(results, percent=False)
    lines = [[f"Against {results.study.arms[0]}", "in the arm", "effect", "95% CI", "Holm's p"]]
    for each in results.comparisons:
        effect = each.effect.model_copy(update={"rows": results.total.arms[each.arm]})
        lines.append([*_line(each.arm, effect, units), bare_p_value(each.holm_p_value)])
    return _table(lines)


def comparison_heading(found: "Described") -> Iterator[str]:
    """That of the one comparison in what was `found`, if its study has others."""
    if found.study.has_several_arms:
        heading = printable(f"{found.comparisons[0].arm} against {found.study.arms[0]}")
        yield f"{heading}\n{'-' * len(heading)}"


def _effects(results: "Results") -> Iterator[str]:
    from causalrff.report import wording
    from causalrff.report.arms import ArmWording
    from causalrff.report.outcomes import outcome_wording

    units = wording.Units.of(results, percent=False)
    lines = [[outcome_wording(results).difference, "patients", "effect", "95% CI"]]
    for key, name in wording.estimator_names(results).items():
        lines.append(_line(name + " *" * (key == results.primary), results.effects[key], units))
    for group in results.subgroups or []:
        level = "missing" if group.level is None else group.level
        name = f"  {results.study.title(group.covariate)} = {level}"
        lines.append(_line(name, group.effects["doubly_robust"], units))
    for each in results.analyses:
        lines.append(_line(f"  {each.name}", each.effect, units))
    minus = printable(" minus ".join(ArmWording.of(results).names.values()))
    yield _table(lines) + f"\n* The estimate to quote. Effects are {minus}."


def _over_time(results: "Results") -> Iterator[str]:
    from causalrff.report.wording import Units, constancy

    if found := results.survival:
        outcome, mean, ratio = results.study.outcome, found.restricted_mean, found.hazard_ratio
        lines = [
            [f"Up to {outcome.horizon:g} {outcome.time_unit}", "patients", "effect", "95% CI"],
            _line(f"Restricted mean, {outcome.time_unit}", mean, Units.of_estimate(mean)),
            _line("Hazard ratio", ratio, Units.of_ratios(results), sign=""),
        ]
        yield f"{_table(lines)}\n{wrapped(constancy(ratio))}".rstrip()


def further_outcomes(found: "Described") -> Iterator[str]:
    """A table for each kind of further outcome in what was `found`."""
    from causalrff.report.further import RATIO_UNITS, outcome_lines

    for key, title in (("secondary", "Secondary"), ("negative_controls", "Negative controls")):
        if not (outcomes := outcome_lines(found, key, percent=False)):
            continue
        test = "Holm's p" if key == "secondary" else "p"
        lines = [[title, "patients", "effect", "95% CI", test]]
        for each in outcomes:
            verdict = f" (favours {each.favours})" * bool(each.favours)
            lines.append([*_line(each.name, each.effect, each.units), each.p + verdict])
            if each.ratio:
                _, _, *ratio = _line(each.name, each.ratio, RATIO_UNITS, sign="")
                lines.append(["  risk ratio", "", *ratio, ""])
        yield _table(lines)


def _bounds(results: "Results") -> Iterator[str]:
    from causalrff.report.wording import Units

    units = Units.of(results, percent=False)
    lines = [["Confounder as strong as", "bias up to", "95% CI"]]
    for each in results.confounder_bounds:
        cells = [units.number(v) for v in (each.bias, each.ci_low, each.ci_high) if v is not None]
        shown = [cells[0], " to ".join(cells[1:])] if cells else ["-", f"({each.note})"]
        lines.append([results.study.title(each.covariate), *shown])
    if lines[1:]:
        yield _table(lines)


def _sites(results: "Results") -> Iterator[str]:
    from causalrff.report import wording

    units = wording.Units.of(results, percent=False)
    shown = wording.largest_sites(results, MOST_SITES if len(results.sites) <= MOST_SITES else 10)
    lines = [["Site", "patients", "effect", "95% CI"]]
    for site in shown:
        if effects := results.site_effects.get(site):
            lines.append(_line(site, effects[results.primary], units))
    between = results.between_sites
    if between and between.random_effects and between.differ and results.primary == "doubly_robust":
        lines.append(_line("Random effects", between.random_effects, units))
    rest = len(results.sites) - len(shown)
    if lines[1:]:
        yield _table(lines) + f"\nand {rest} smaller sites, in site_effects.csv." * (rest > 0)


def _transfer(results: "Results") -> str:
    from causalrff.report.wording import largest_sites, pair_factors

    title, sites = "Transfer factors (1: fitted as one; 0: nothing shared)", results.transfer.sites
    factors = pair_factors(results)
    if len(sites) <= MOST_IN_MATRIX:
        # Numbered, because names as headings would not fit.
        lines = [["", *(f"({number})" for number in range(1, len(sites) + 1))]]
        order = [sites.index(site) for site in largest_sites(results, len(sites))]
        for number, at in enumerate(order, 1):
            row = results.transfer.factors[at]
            lines.append([f"({number}) {sites[at]}", *(f"{row[other]:.2f}" for other in order)])
        return f"{title}\n{_table(lines, last='>')}"
    if min(factors) == max(factors):
        return f"{title}\n{factors[0]:.2f} for every pair of sites."
    groups = results.transfer.groups
    peers = f", in {counted(len(groups), 'peer group')}" * bool(groups)
    return f"{title}\nFrom {min(factors):.2f} to {max(factors):.2f}{peers}. See transfer.csv."


def _line(name: str, found: "Estimate", units: "Units", sign: str = "+") -> list[str]:
    return [
        name,
        "-" if found.rows is None else f"{found.rows:,}",
        "-" if found.estimate is None else units.number(found.estimate, sign),
        units.interval(found) or f"({found.note or 'none'})",
    ]


def _table(lines: Sequence[Sequence[str]], last: str = "<") -> str:
    cells = [[_name(line[0]), *map(printable, line[1:])] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = "<" + ">" * (len(widths) - 2) + last
    return "\n".join(
        "  ".join(f"{c:{s}{w}}" for c, s, w in zip(line, sides, widths, strict=True)).rstrip()
        for line in cells
    )


def _name(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 11]}...{name[-8:]}"


def wrapped(text: str, indent: str = "") -> str:
    """The `text` to the terminal's width, with an `indent` after its first line."""
    width = min(max(shutil.get_terminal_size().columns, 40), 100)
    return textwrap.fill(printable(text), width, subsequent_indent=indent, break_on_hyphens=False)
