"""A study's feasibility on the terminal."""

import sys
from pathlib import Path

from causalrff.cli.run_text import table
from causalrff.common.names import printable, quoted
from causalrff.common.results.feasibility import Feasibility
from causalrff.report.feasibility import ELIGIBLE, feasibility_rows, write_feasibility


def show_feasibility(found: Feasibility, out: Path | None) -> None:
    """Print the counts in `found`, after saving them in any folder `out`."""
    if out:
        write_feasibility(found, out)
        print(f"The counts are in {out / 'feasibility.csv'}.", file=sys.stderr)
    lines, last = [], ""
    for site, step, *counts, note in (row.values() for row in feasibility_rows(found)):
        if note is None:
            shown = ["-" if count is None else f"{count:,}" for count in counts]
            lines.append([(site or "All of these") * (site != last), step, *shown])
            last = site
    if lines:
        print(table(["Site", "Step", "Patients", *found.study.arms], lines))
        print(f'Above "{ELIGIBLE}", a patient counts at the first step that leaves them out.')
    if any("-" in line[2:] for line in lines):
        print("A dash is a small count, or one from which a small count could be worked out.")
    for each in found.left_out:
        print(f"No counts from {quoted(each.site)}: {printable(each.reason)}.")
