"""The [treatment] and [outcome] tables of a draft."""

import json
import math
import re

import numpy as np

from causalrff.common.data.draft_sample import BINARY, MOST_LEVELS, SampledColumn
from causalrff.common.data.numbers import parse_number
from causalrff.common.data.table import Table
from causalrff.common.errors import InputError
from causalrff.common.names import counted, fold, listed, quoted
from causalrff.common.study.limits import MAX_ARMS
from causalrff.common.study.tables import DAYS_IN

_CONTROL_WORDS = re.compile(r"control|placebo|usual|standard|none|untreated|alive|^no\b|^not\b")
_CENSORED_WORDS = re.compile(r"censor|alive|living|lost|free|none|^(0|no?|not|false)\b")
_EVENT_WORDS = re.compile(r"dea(d|th)|died|deceased|event|relapse|recur|^(1|y|yes|true)\b")


def toml_text(value: object) -> str:
    """`value` as TOML, whose strings and lists are JSON's."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    """`name` as a key, in quotes if it needs them."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_text(name)


def _pair(table: Table, column: SampledColumn, yes: str, no: str) -> list[str]:
    """The two labels of a treatment or a binary outcome."""
    levels = column.levels()
    if column.is_binary:
        spelt = {BINARY.find(level): level for level in reversed(levels)}
        return [f"{yes} = {toml_text(spelt['1'])}", f"{no} = {toml_text(spelt['0'])}"]
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise InputError(
            f"{table.name}: column {quoted(column.name)} has {len(levels):,} distinct values, "
            f"where the study needs two ({yes} and {no}). Name another column, or recode it."
        )
    first, second = sorted(levels[:2], key=lambda s: (not _CONTROL_WORDS.search(fold(s)), s))
    lines = [
        f"{yes} = {toml_text(second)} # CHECK: which is which is a guess",
        f"{no} = {toml_text(first)}",
    ]
    if levels[2:]:
        lines.append(f"# CHECK: it also holds {listed(levels[2:])}. To leave those rows out, put")
        lines.append(
            f"# {toml_key(column.name)} = {{ levels = {toml_text(levels[:2])} }} in [eligibility]."
        )
    return lines


def treatment_lines(table: Table, column: SampledColumn) -> list[str]:
    """[treatment], for the `column` of `table`."""
    lines, levels = ["[treatment]", f"column = {toml_text(column.name)}"], column.levels()
    trial = "# if a trial allocated the treatment at random"
    if column.is_binary or not 2 < len(levels) <= MAX_ARMS:
        return [*lines, *_pair(table, column, "treated", "control"), f"# probability = 0.5 {trial}"]
    arms = sorted(levels, key=lambda s: (not _CONTROL_WORDS.search(fold(s)), s))
    return [
        *lines,
        f"arms = {toml_text(arms)} # CHECK: the first is the reference, which is a guess",
        "# To leave an arm out, remove it, and put the others in [eligibility]:",
        f"# {toml_key(column.name)} = {{ levels = {toml_text(arms[:-1])} }}",
        f"# probability = {[round(1 / len(arms), 3)] * len(arms)} {trial}",
    ]


def outcome_lines(table: Table, column: SampledColumn) -> list[str]:
    """[outcome], for a `column` of `table` that is a number or an event."""
    lines = ["[outcome]", f"column = {toml_text(column.name)}"]
    if column.numbers > 0.5 and len(column.levels()) > 2:
        return [*lines, 'type = "continuous"' + column.stray_note()]
    if len(levels := column.levels()) == 1 and BINARY.find(levels[0]) == "1":
        mend = 'If blank means no, say so in the mapping: values = { "" = "no" }'
        return [*lines, f'type = "binary" # CHECK: only ticked or blank. {mend}']
    return [*lines, 'type = "binary"', *_pair(table, column, "event", "no_event")]


def survival_lines(table: Table, status: SampledColumn, times: list[SampledColumn]) -> list[str]:
    """[outcome], for the `status` in `table` and its `times`: one column, or a start and an end."""
    lines = ["[outcome]", 'type = "survival"', f"column = {toml_text(status.name)}"]
    lines += _statuses(table, status)
    units = f"or {', '.join(unit for unit in DAYS_IN if unit != 'days')}"
    horizon = "# CHECK: the time by which to compare risks. Choose it before you see any result."
    if len(times) == 2:
        dates = [f"start = {toml_text(times[0].name)}", f"end = {toml_text(times[1].name)}"]
        return [*lines, *dates, f'unit = "days" # {units}', f"horizon = 365 {horizon}"]
    time = times[0]
    numbers = np.array([parse_number(cell) for cell in time.counts], dtype=float)
    numbers = numbers.repeat(list(time.counts.values()))
    if time.numbers <= 0.5 or not (numbers := numbers[np.isfinite(numbers) & (numbers > 0)]).size:
        raise InputError(
            f"{table.name}: column {quoted(time.name)} does not hold times as positive numbers. "
            "Name another, or for two columns of dates write --time START --time END."
        )
    # A quarter of the patients reach it, and it is rounded down to two digits.
    reached = np.quantile(numbers, 0.75, method="lower")
    step = 10.0 ** (math.floor(math.log10(reached)) - 1)
    unit = next((unit for unit in DAYS_IN if unit[:-1] in time.words), "days")
    return [
        *lines,
        f"time = {toml_text(time.name)}{time.stray_note()}",
        f'unit = "{unit}" # CHECK: a guess, among {", ".join(DAYS_IN)}',
        f"horizon = {math.floor(round(reached / step, 6)) * step:g} {horizon}",
    ]


def _statuses(table: Table, status: SampledColumn) -> list[str]:
    levels = sorted(status.levels())
    if status.is_binary:
        return _pair(table, status, "event", "censored")
    if len(levels) == 1 and BINARY.find(levels[0]) == "1":
        mend = 'If blank means censored, say so in the mapping: values = { "" = 0 }'
        return [f"event = 1 # CHECK: only ticked or blank. {mend}", "censored = 0"]
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise InputError(
            f"{table.name}: column {quoted(status.name)} has "
            f"{counted(len(levels), 'distinct value')}, where a status has a few, such as died and "
            "alive. Name the status with --outcome, and the time with --time."
        )
    # Among codes the lowest is the likeliest, as in R's 1 for censored and 2 for dead.
    censored = min(levels, key=lambda level: not _CENSORED_WORDS.search(fold(level)))
    levels.remove(censored)
    event, *competing = sorted(levels, key=lambda level: not _EVENT_WORDS.search(fold(level)))
    note = "# CHECK: events after which this one cannot happen, and not other kinds of censoring"
    return [
        f"event = {toml_text(event)} # CHECK: which is which is a guess",
        f"censored = {toml_text(censored)}",
        *[f"competing = {toml_text(competing)} {note}"] * bool(competing),
    ]
