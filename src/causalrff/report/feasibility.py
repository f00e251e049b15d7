"""The table of a study's feasibility, and its files."""

from collections.abc import Iterator
from pathlib import Path

from causalrff.common.results.feasibility import Feasibility
from causalrff.report.folder import write_beside
from causalrff.report.tables import Row, csv_text

ELIGIBLE = "eligible"


def feasibility_rows(found: Feasibility) -> Iterator[Row]:
    """For each site of `found`: whom each step leaves out, and then who is eligible.

    A blank site stands for all that answered.
    """
    total = [(None, found.total)] * (len(found.sites) > 1)
    for site, counts in [*found.sites.items(), *total]:
        for step, count in (counts.excluded | {ELIGIBLE: counts.eligible}).items():
            by_arm = {f"rows_{arm}": rows for arm, rows in count.arms.items()}
            yield {"site": site, "step": step, "rows": count.rows, **by_arm, "note": None}
    for each in found.left_out:
        by_arm = {f"rows_{arm}": None for arm in found.study.arms}
        yield {"site": each.site, "step": ELIGIBLE, "rows": None, **by_arm, "note": each.reason}


def write_feasibility(found: Feasibility, folder: Path) -> None:
    """Save `found` in `folder`, as feasibility.json and feasibility.csv."""
    table = {"feasibility.csv": csv_text(list(feasibility_rows(found)))}
    write_beside(found, "feasibility.json", table, folder)
