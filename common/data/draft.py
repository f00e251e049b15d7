"""A first study file, drafted from a sample of the data for a person to edit.

This is the one place that guesses what a column holds, and every guess is put up for review.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from causalrff.common.data.giveaways import gives_away
from causalrff.common.data.identifiers import identifier_sign
from causalrff.common.data.labels import Labels, code_number, is_missing_word, plain_code
from causalrff.common.data.numbers import parse_number
from causalrff.common.data.opening import open_table
from causalrff.common.data.strays import stray_values
from causalrff.common.data.table import Table, labelled
from causalrff.common.errors import InputError
from causalrff.common.names import counted, fold, listed, printable, quoted, repeated, tidy
from causalrff.common.study import limits

SAMPLE_ROWS = 100_000
_MOST_LEVELS = 20
_BINARY = Labels(["0", "1"])
_CONTROL_WORDS = re.compile(r"control|placebo|usual|standard|none|untreated|alive|^no\b|^not\b")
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


@dataclass(frozen=True)
class _Column:
    name: str
    counts: Counter[str]  # of the cells that are not missing
    with_outcome: Counter[tuple[str, str]]  # of those cells, beside an outcome that is not missing

    @property
    def numbers(self) -> float:
        """The share of cells that are numbers."""
        found = sum(n for cell, n in self.counts.items() if parse_number(cell) is not None)
        return found / max(1, self.counts.total())

    @property
    def is_binary(self) -> bool:
        return {_BINARY.find(cell) for cell in self.counts} == {"0", "1"}

    @property
    def words(self) -> str:
        """Its name, with a space between words."""
        return re.sub(r"[\W_]+", " ", fold(re.sub(r"([a-z])([A-Z])", r"\1 \2", self.name))).strip()

    def stray_note(self) -> str:
        """A comment on any far-off value, such as 999."""
        numbers = np.array([parse_number(cell) for cell in self.counts], dtype=float)
        return "".join(
            f" # CHECK: {stray}, in {counted(stray.rows, 'row')}. Is it a code for unknown?"
            for stray in stray_values(numbers.repeat(list(self.counts.values())))
        )

    def levels(self) -> list[str]:
        """One spelling for each level, the commonest level first."""
        spellings: dict[str, str] = {}
        for cell, _ in self.counts.most_common():
            spellings.setdefault(fold(plain_code(cell)), printable(plain_code(cell)))
        return list(spellings.values())


def draft_study(path: Path, treatment: str, outcome: str) -> str:
    """A study file for the table at `path`, given its `treatment` and `outcome` columns."""
    table = open_table(path, [treatment, outcome])
    treatment_at, outcome_at = map(table.position, (treatment, outcome))
    if treatment_at == outcome_at:
        raise InputError("the treatment and the outcome are the same column. Name two.")
    columns, rows = _sample(table, outcome_at)
    name = re.sub(r"[\W_]+", "-", path.stem.lower()).strip("-")[:60] or "study"
    doubt = f"# CHECK the accents: the file is not Unicode, and was read as {table.code_page}."
    lines = [
        *([doubt] if table.code_page else []),
        _OPENING.format(rows=rows, name=_text(name)),
        *_treatment(table, columns.pop(treatment_at)),
        "",
        *_outcome(table, columns.pop(outcome_at)),
        "",
        *_covariates(list(columns.values()), rows),
    ]
    return "\n".join(lines) + "\n"


def _sample(table: Table, outcome_at: int) -> tuple[dict[int, _Column], int]:
    names = enumerate(map(tidy, table.header))
    columns = {at: _Column(name, Counter(), Counter()) for at, name in names if name}
    rows = 0
    for batch in table.rows(columns):
        batch = batch.head(SAMPLE_ROWS - rows)
        batch = batch.with_columns(_labelled(table, at, batch[str(at)]) for at in columns)
        outcomes = batch[str(outcome_at)].cast(pl.String).fill_null("")
        if outcomes.n_unique() > _MOST_LEVELS:  # not binary, and its pairs would be as many as rows
            outcomes = pl.repeat("", batch.height, eager=True)
        for at, column in columns.items():
            pairs = pl.DataFrame({"cell": batch[str(at)].cast(pl.String), "outcome": outcomes})
            for cell, outcome, count in sorted(pairs.drop_nulls().group_by("*").len().rows()):
                if not is_missing_word(cell):
                    column.counts[tidy(cell)] += count
                    if not is_missing_word(outcome):
                        column.with_outcome[fold(cell), fold(outcome)] += count
        if (rows := rows + batch.height) == SAMPLE_ROWS:
            break
    table.raise_faults()
    return columns, rows


def _labelled(table: Table, at: int, cells: pl.Series) -> pl.Series:
    """A column's value labels, unless they are only remarks on some of its numbers."""
    labels, cells = table.value_labels.get(table.header[at], {}), cells.cast(pl.String)
    codes = (plain_code(cell) for cell in cells.drop_nulls().unique() if cell)
    return labelled(cells, labels) if labels and all(c in labels for c in codes) else cells


def _text(value: object) -> str:
    """As TOML, whose strings and lists are JSON's."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)


def _pair(table: Table, column: _Column, yes: str, no: str) -> list[str]:
    """The two labels of a treatment or a binary outcome."""
    levels = column.levels()
    if column.is_binary:
        spelt = {_BINARY.find(level): level for level in reversed(levels)}
        return [f"{yes} = {_text(spelt['1'])}", f"{no} = {_text(spelt['0'])}"]
    if not 2 <= len(levels) <= _MOST_LEVELS:
        raise InputError(
            f"{table.name}: column {quoted(column.name)} has {len(levels):,} distinct values, "
            f"where the study needs two ({yes} and {no}). Name another column, or recode it."
        )
    first, second = sorted(levels[:2], key=lambda s: (not _CONTROL_WORDS.search(fold(s)), s))
    lines = [
        f"{yes} = {_text(second)} # CHECK: which is which is a guess",
        f"{no} = {_text(first)}",
    ]
    if levels[2:]:
        lines.append(f"# CHECK: it also holds {listed(levels[2:])}. To leave those rows out, put")
        lines.append(
            f"# {_key(column.name)} = {{ levels = {_text(levels[:2])} }} in [eligibility]."
        )
    return lines


def _treatment(table: Table, column: _Column) -> list[str]:
    return [
        "[treatment]",
        f"column = {_text(column.name)}",
        *_pair(table, column, "treated", "control"),
        "# probability = 0.5 # if a trial allocated the treatment at random",
    ]


def _outcome(table: Table, column: _Column) -> list[str]:
    lines = ["[outcome]", f"column = {_text(column.name)}"]
    if column.numbers > 0.5 and len(column.levels()) > 2:
        return [*lines, 'type = "continuous"' + column.stray_note()]
    if len(levels := column.levels()) == 1 and _BINARY.find(levels[0]) == "1":
        mend = 'If blank means no, say so in the mapping: values = { "" = "no" }'
        return [*lines, f'type = "binary" # CHECK: only ticked or blank. {mend}']
    return [*lines, 'type = "binary"', *_pair(table, column, "event", "no_event")]


def _covariates(columns: list[_Column], rows: int) -> list[str]:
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
            kept.append(f"{_key(column.name)} = {declaration}")
            width += size
    return [
        "[covariates]",
        "# Keep only what was known before treatment: a column measured later biases the effect.",
        "# Give a number plausible bounds (min = 0, max = 110), which catch slips of unit.",
        *kept,
        *(["", "# Left out:", *left_out] if left_out else []),
    ]


def _objection(column: _Column, rows: int) -> str | None:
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
        return "CHECK: by its name it is follow-up time, which is part of the outcome"
    if gives_away(column.with_outcome):
        return "CHECK: one of its values always has the same outcome, so was it measured later?"
    if column.numbers < 0.9 and (len(levels) > _MOST_LEVELS or max(map(len, levels)) > 60):
        return f"free text, or too many levels ({len(levels):,})"
    return None


def _declaration(column: _Column) -> tuple[str, int]:
    """The covariate's table, and how many encoded columns it takes."""
    levels = column.levels()
    if column.is_binary:
        return '{ type = "binary" }', 1
    if len(levels) == 1:
        no = "other" if _BINARY.find(levels[0]) == "0" else "no"
        kind = f'"categorical", levels = {_text([no, *levels])}'
        kind = '"binary"' if _BINARY.find(levels[0]) == "1" else kind
        mend = f'If blank means {no}, say so in the mapping: values = {{ "" = "{no}" }}'
        return f"{{ type = {kind} }} # CHECK: only ticked or blank. {mend}", 1
    # No measurement starts with a zero, as the diagnosis 0389 does.
    padded = any(code_number(level) is None for level in levels if level.isdecimal())
    most = _MOST_LEVELS if padded else 6
    codes = len(levels) <= most and (padded or all(level.isdecimal() for level in levels))
    if column.numbers >= 0.9 and not codes:
        note = " # CHECK: some cells are not numbers" if column.numbers < 1 else ""
        note = " # CHECK: leading zeros, so are these codes?" if padded else note
        if _DURATION.fullmatch(column.words) and not column.words.startswith("age"):
            note += " # CHECK: a length of time. Remove it if it runs on after treatment starts."
        return '{ type = "continuous" }' + note + column.stray_note(), 1
    note = " # CHECK: codes, or a count?" if codes and len(levels) > 2 and not padded else ""
    return f'{{ type = "categorical", levels = {_text(sorted(levels))} }}{note}', len(levels) - 1
