"""A blinded study's diagnostics on the terminal."""

import sys
from pathlib import Path

from causalrff.cli.run_text import table
from causalrff.cli.summary import MOST_SITES, comparison_heading, further_outcomes, wrapped
from causalrff.common.results.blinding import Diagnostics
from causalrff.report.arms import arm_columns, by_comparison, of_arm
from causalrff.report.folder import DIAGNOSTICS_PAGE, write_diagnostics
from causalrff.report.wording import largest_sites


def show_diagnostics(found: Diagnostics, out: Path | None, then: str) -> None:
    """Save what was `found` in any folder `out`, and print it, with the command to run `then`."""
    if out:
        write_diagnostics(found, out)
        print(f"The diagnostics are in {out / DIAGNOSTICS_PAGE}.", file=sys.stderr)
    for each in found.warnings:
        print(wrapped(f"Warning ({each.code}): {each.message}", indent="  "))
    sites = {site: found.sites[site] for site in largest_sites(found, MOST_SITES)}
    arms, lines = arm_columns(found), []
    for site, patients in [*sites.items(), ("All sites", found.total)]:
        counts = patients.rows, *(of_arm(patients, arm) for arm in arms), patients.excluded
        lines.append([site, *("-" if n is None else f"{n:,}" for n in counts)])
    print(table(["Site", "Patients", *arms.values(), "Excluded"], lines), end="\n\n")
    for comparison in by_comparison(found):
        _show_comparison(comparison)
    other = "other " * bool(found.negative_controls)
    print(f"The study is blinded, and no {other}effect has been computed. To go on: {then}")


def _show_comparison(found: Diagnostics) -> None:
    for heading in comparison_heading(found):
        print(heading)
    for controls in further_outcomes(found):
        print(controls, end="\n\n")
    if after := [abs(line.after) for line in found.balance if line.after is not None]:
        print(f"After weighting, the largest standardised difference is {max(after):.3f}.")
    if found.overlap and found.overlap.c_statistic is not None:
        print(f"The probability of treatment has a c-statistic of {found.overlap.c_statistic:.2f}.")
    if found.study.has_several_arms:
        print()
