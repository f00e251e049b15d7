"""A first study file, drafted from a sample of the data for a person to edit.

This is the one place that guesses what a column holds, and every guess is put up for review.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from causalrff.common.data.draft_sample import BINARY, MOST_LEVELS, SampledColumn, sample_columns
from causalrff.common.data.draft_tables import (
    outcome_lines,
    survival_lines,
    toml_key,
    toml_text,
    treatment_lines,
)
from causalrff.common.data.giveaways import gives_away
from causalrff.common.data.identifiers import identifier_sign
from causalrff.common.data.labels import code_number
from causalrff.common.data.opening import open_table
from causalrff.common.errors import InputError
from causalrff.common.names import fold, printable, repeated
from causalrff.common.study import limits

_SITE_WORDS = re.compile(r"(site|hosp(ital)?|cent(re|er)|country|clinic)[ _]?(no|num|number|code)?")
# Names such as time, futime, rfstime, OS_MONTHS, days_to_death and follow-up.
_UNIT = "(times?|tm|days?|weeks?|months?|years?|yrs?|duration)"
_EVENT = (
    "(fu|follow ?up|surv(ival)?|os|pfs|dfs|rfs|efs|death|event|relapse|recurrence|progression|"
    "censor(ing|ed)?|last (seen|contact)|at risk)"
)
_FOLLOW_UP = re.compile(
    rf"[sdre]?time ?\d?|tte|t ?2 ?{_EVENT}|fu|follow ?up|survival|os|[pdre]fs|person {_UNIT}|"
    rf"(.* )?({_EVENT} ?{_UNIT}|{_UNIT} ?(to |until |of )?{_EVENT})( .*)?"
)
_DURATION = re.compile(rf"(.* )?({_UNIT}|los|stay|t[de]?)( .*)?|.+(time|days|months)")

_OPENING = """\
# A draft. Check every line: types and levels are guessed from {rows:,} rows, and the levels
# below are copied from the data, so read them before you share this file.
name = {name}
confounding = "measured" # or "latent", if the covariates are only proxies for what confounds
# sites = ["first", "second"] # needed to submit the study
# subgroups = [] # categorical or binary covariates
# id = "its column" # refuses duplicate patients, and never leaves a site

# [eligibility]
# AGE = {{ min = 18 }}
"""


def draft_study(path: Path, treatment: str, outcome: str, times: Sequence[str] = ()) -> str:
    """A study file for the table at `path`, given its `treatment` and `outcome` columns.

    With `times` (a column of times, or those of a start and an end), `outcome` is a status.
    """
    if len(times) > 2:
        raise InputError("give --time once for a column of times, or twice for a start and an end.")
    table = open_table(path, [treatment, outcome, *times])
    treatment_at, outcome_at, *times_at = map(table.position, (treatment, outcome, *times))
    if treatment_at == outcome_at:
        raise InputError("the treatment and the outcome are the same column. Name two.")
    if len({treatment_at, outcome_at, *times_at}) < 2 + len(times):
        raise InputError("--time needs a column of its own. Name the status with --outcome.")
    columns, rows = sample_columns(table, outcome_at)
    ending, timing = columns.pop(outcome_at), [columns.pop(at) for at in times_at]
    name = re.sub(r"[\W_]+", "-", path.stem.lower()).strip("-")[:60] or "study"
    doubt = f"# CHECK the accents: the file is not Unicode, and was read as {table.code_page}."
    lines = [
        *([doubt] if table.code_page else []),
        _OPENING.format(rows=rows, name=toml_text(name)),
        *treatment_lines(table, columns.pop(treatment_at)),
        "",
        *(survival_lines(table, ending, timing) if times else outcome_lines(table, ending)),
        "",
        *_covariates(list(columns.values()), rows),
    ]
    return "\n".join(lines) + "\n"


def _covariates(columns: list[SampledColumn], rows: int) -> list[str]:
    kept: list[str] = []
    left_out, width = [], 0
    twice = set(map(fold, repeated(column.name for column in columns)))
    for column in columns:
        reason = (
            "the header has it twice" if fold(column.name) in twice else _objection(column, rows)
        )
        declaration, size = ("", 0) if reason else _declaration(column)
        if len(kept) == limits.MAX_COVARIATES or width + size > limits.MAX_ENCODED_COLUMNS:
            reason = reason or "past the limit on covariates"
        if reason:
            left_out.append(f"# {printable(column.name)}: {reason}")
        else:
            kept.append(f"{toml_key(column.name)} = {declaration}")
            width += size
    return [
        "[covariates]",
        "# Keep only what was known before treatment: a column measured later biases the effect.",
        "# Give a number plausible bounds (min = 0, max = 110), which catch slips of unit.",
        *kept,
        *(["", "# Left out:", *left_out] if left_out else []),
    ]


def _objection(column: SampledColumn, rows: int) -> str | None:
    """Why a column should not be a covariate. The words hold none of its cells."""
    if sign := identifier_sign(column.name, column.counts):
        return f"LIKELY IDENTIFIER ({sign})"
    if len(column.name) > limits.MAX_NAME_LENGTH or not column.name.isprintable():
        return "its name is too long, or cannot be printed"
    levels = column.levels()
    if not levels or (len(levels) == 1 and column.counts.total() == rows):
        return "the same in every row" if levels else "empty"
    if _SITE_WORDS.fullmatch(fold(column.name)):
        return "likely the site, which is not a covariate"
    if len(levels) > 2 and column.numbers >= 0.9 and _FOLLOW_UP.fullmatch(column.words):
        return "CHECK: by its name it is follow-up time, which is part of the outcome (see --time)"
    if gives_away(column.with_outcome):
        return "CHECK: one of its values always has the same outcome, so was it measured later?"
    if column.numbers < 0.9 and (len(levels) > MOST_LEVELS or max(map(len, levels)) > 60):
        return f"free text, or too many levels ({len(levels):,})"
    return None


def _declaration(column: SampledColumn) -> tuple[str, int]:
    """The covariate's table, and how many encoded columns it takes."""
    levels = column.levels()
    if column.is_binary:
        return '{ type = "binary" }', 1
    if len(levels) == 1:
        no = "other" if BINARY.find(levels[0]) == "0" else "no"
        kind = f'"categorical", levels = {toml_text([no, *levels])}'
        kind = '"binary"' if BINARY.find(levels[0]) == "1" else kind
        mend = f'If blank means {no}, say so in the mapping: values = {{ "" = "{no}" }}'
        return f"{{ type = {kind} }} # CHECK: only ticked or blank. {mend}", 1
    # No measurement starts with a zero, as the diagnosis 0389 does.
    padded = any(code_number(level) is None for level in levels if level.isdecimal())
    most = MOST_LEVELS if padded else 6
    codes = len(levels) <= most and (padded or all(level.isdecimal() for level in levels))
    if column.numbers >= 0.9 and not codes:
        note = " # CHECK: some cells are not numbers" if column.numbers < 1 else ""
        note = " # CHECK: leading zeros, so are these codes?" if padded else note
        if _DURATION.fullmatch(column.words) and not column.words.startswith("age"):
            note += " # CHECK: a length of time. Remove it if it runs on after treatment starts."
        return '{ type = "continuous" }' + note + column.stray_note(), 1
    note = " # CHECK: codes, or a count?" if codes and len(levels) > 2 and not padded else ""
    return f'{{ type = "categorical", levels = {toml_text(sorted(levels))} }}{note}', len(
        levels
    ) - 1
