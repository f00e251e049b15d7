"""What the negative controls add to a study's answer."""

from collections.abc import Iterator

from causalrff.common.names import counted, listed
from causalrff.common.results import Results


def control_clauses(results: Results, calibrated: str | None) -> Iterator[str]:
    """Those for `results`, with the words for any `calibrated` interval."""
    controls = results.negative_controls
    if shown := [each.name for each in controls if each.is_shown]:
        which = f"{len(shown)} of the {counted(len(controls), 'negative control')}"
        which = which if controls[1:] else "the negative control"
        yield f"but {which} {'show' if shown[1:] else 'shows'} an effect ({listed(shown, most=3)})"
    if calibrated:
        yield f"calibrated by the negative controls, the interval is {calibrated}"
