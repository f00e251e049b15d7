"""Progress on standard error: the stage, how far it is, and what it waits for."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from causalrff.common.activity import activity
from causalrff.common.names import counted, printable

if TYPE_CHECKING:
    from rich.text import Text

# The stages that every study has. Any other is part of the step before it, or of one last step.
STEPS = ("census", "ranks", "describe", "tune", "pursue", "peers", "fit", "score")
# When a log first hears of unfinished work. The wait then doubles, since a study can wait for days.
PATIENCE_SECONDS = 10.0


def step_words(stages: Iterable[str]) -> str:
    """How far a run is that has begun these `stages`. A blinded one counts afresh after it."""
    step = 1
    for stage in stages:
        if (name := stage.removeprefix("blind ")) in STEPS:
            step = STEPS.index(name) + 1
        elif step == len(STEPS):
            step += 1
    return f"step {step} of {len(STEPS) + 1}"


class _Standing(logging.Handler):
    """Where the work stands. It gives a line to `write` as each stage ends."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write
        self._stages: tuple[str, ...] = ()
        self._first_round = self._last_round = 0
        self._began, self._patience = time.monotonic(), PATIENCE_SECONDS
        self._doing: logging.LogRecord | None = None

    def emit(self, record: logging.LogRecord) -> None:
        """Keep the `record` of what is being done."""
        self._doing = record

    def report(self, stage: str, rounds: int) -> None:
        """The work is at this `stage`, after so many `rounds` in all."""
        if self._stages[-1:] != (stage,):
            self.finish_stage()
            self._stages, self._first_round = (*self._stages, stage), rounds
            self._began, self._patience = time.monotonic(), PATIENCE_SECONDS
        self._last_round, self._doing = rounds, None

    def finish_stage(self) -> None:
        """Write the stage's line, if it had any round."""
        if self._last_round > self._first_round:
            self._write(self._stage_line())

    def remind(self) -> None:
        """Write the present line, if the stage has gone on for long without one."""
        if time.monotonic() - self._began > self._patience and (line := self._line()):
            self._patience = 2 * (time.monotonic() - self._began)
            self._write(line)

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text(self._line() or "starting", no_wrap=True, overflow="ellipsis")

    def _stage_line(self) -> str:
        rounds, seconds = self._last_round - self._first_round, time.monotonic() - self._began
        return f"{self._stages[-1]:<16}{counted(rounds, 'round'):<10}{seconds:7.1f} s"

    def _line(self) -> str:
        doing = printable(record.getMessage()) if (record := self._doing) else ""
        if not self._stages:
            return doing
        rounds, seconds = self._last_round - self._first_round, time.monotonic() - self._began
        so_far = f"{step_words(self._stages)}, {counted(rounds, 'round')}, {seconds:,.0f} s"
        return f"{self._stages[-1]} ({so_far}){f': {doing}' if doing else ''}"


@contextmanager
def show_progress() -> Iterator[Callable[[str, int], None]]:
    """Shows the block's `activity`. Gives a function to call with the stage and the rounds so far.

    A terminal has one line that keeps changing. A pipe or a file is given that line now and then.
    """
    from rich.console import Console

    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    standing, over = _Standing(lambda line: console.print(line, soft_wrap=True)), threading.Event()

    def keep_reminding() -> None:
        while not (console.is_interactive or over.wait(PATIENCE_SECONDS / 10)):
            standing.remind()

    reminder, level = threading.Thread(target=keep_reminding, daemon=True), activity.level
    activity.setLevel(logging.DEBUG)
    activity.addHandler(standing)
    reminder.start()
    try:
        with console.status(standing):
            yield standing.report
            standing.finish_stage()
    finally:
        over.set()
        reminder.join()
        activity.removeHandler(standing)
        activity.setLevel(level)
