"""The table that `simulate --epsilon` prints."""

from collections.abc import Sequence

from causalrff.cli.run_text import table
from causalrff.common.results import Estimate, Results
from causalrff.report.wording import Units


def cost_table(results: Results, rehearsed: Sequence[tuple[float | None, Estimate]]) -> str:
    """A line for each ε and estimate in `rehearsed`, in the units of `results`.

    The first is the estimate without privacy, against which the widths are given.
    """
    units, plain = Units.of(results, percent=False), rehearsed[0][1].std_error
    rows = [
        (
            "none" if epsilon is None else f"{epsilon:g}",
            "-" if found.estimate is None else units.number(found.estimate, "+"),
            units.interval(found) or f"({found.note})",
            f"{found.std_error / plain:.2f} times" if found.std_error and plain else "-",
        )
        for epsilon, found in rehearsed
    ]
    return (
        "What privacy would cost the estimate to quote\n"
        f"{table(('Epsilon', 'Effect', '95% CI', 'Width'), rows)}\n"
        "Each line is one draw of the noise, so go by the width."
    )
