"""A run's status, and plain tables, in words for a terminal."""

from collections import defaultdict
from collections.abc import Sequence

from causalrff.cli.progress import step_words
from causalrff.common.names import counted, listed, printable, quoted
from causalrff.common.storage.logs import moment
from causalrff.proto.v1 import causalrff_pb2 as wire


def state_word(status: wire.RunStatus) -> str:
    """The state in `status` as one word, such as "waiting"."""
    known = status.state in wire.State.values()
    return wire.State.Name(status.state).lower() if known else "unknown"


def describe_run(status: wire.RunStatus) -> str:
    """All that `status` says of a run, on several lines."""
    lines = [
        f"Run {status.id}: {status.name}",
        f"  State:      {state_word(status)}{' (it only counts patients)' * status.feasibility}",
        f"  Plan:       {status.plan_hash}",
        f"  Submitted:  {moment(status.submitted)}",
    ]
    if status.stages:
        last, step = status.stages[-1], step_words(each.name for each in status.stages)
        place = f" ({step})" * (status.state in (wire.WAITING, wire.RUNNING))
        rounds = counted(last.rounds, "round")
        lines.append(f"  Stage:      {last.name}{place}, after {rounds} in all")
    if status.state == wire.BLINDED:
        lines.append("  Next:       `study results` has its diagnostics; then `study unblind`")
    if status.problem:
        lines.append(f"  Problem:    {status.problem}")
    sites = *left_out_lines(status), *waiting_lines(status, computing=True)
    lines += [f"  {line}" for line in sites]
    return "\n".join(map(printable, lines))


def left_out_lines(status: wire.RunStatus) -> list[str]:
    """Which sites the run of `status` does without, and why."""
    return [f"Without {quoted(each.site)}: {printable(each.reason)}." for each in status.left_out]


def waiting_lines(status: wire.RunStatus, *, computing: bool) -> list[str]:
    """Which sites the run of `status` waits for, why, and until when.

    Sites that are merely at work on a reply are listed only if `computing` is true.
    """
    sites = defaultdict(list)
    for awaited in status.awaited:
        if computing or awaited.code != wire.READY:
            sites[printable(awaited.reason)].append(awaited.site)
    lines = [
        f"Waiting for {'each of ' * (len(names) > 1)}{listed(names, most=50)}: {reason}."
        for reason, names in sites.items()
    ]
    if lines and status.state == wire.WAITING:
        then = "goes on without them" if status.can_spare else "fails"
        lines.append(f"The run {then} if it is still waiting at {moment(status.deadline)}.")
    return lines


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """`rows` in aligned columns under `header`, with any control character made visible."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
