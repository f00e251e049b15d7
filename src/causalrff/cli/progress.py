"""Progress on standard error: a line for each stage."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress() -> Iterator[Callable[[str, int], None]]:
    """Gives a function to call with the current stage and the count of rounds so far."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True, highlight=False, markup=False)
    current, first_round, last_round, started = "", 0, 0, time.monotonic()

    def line() -> str:
        rounds = last_round - first_round
        count = f"{rounds:>4} round{'' if rounds == 1 else 's'}"
        return f"{current:<16}{count:<12}{time.monotonic() - started:6.1f} s"

    def finish_stage() -> None:
        if current and last_round > first_round:
            console.print(line())

    def report(stage: str, rounds: int) -> None:
        nonlocal current, first_round, last_round, started
        if stage != current:
            finish_stage()
            current, first_round, started = stage, last_round, time.monotonic()
        last_round = rounds
        status.update(Text(line()))

    with console.status("starting") as status:
        yield report
        finish_stage()
