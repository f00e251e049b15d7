"""What a study wants from each column, and how one site's mapping finds it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from causalrff.common.data.labels import Labels, is_missing_word
from causalrff.common.data.mapping import ColumnMapping, SiteMapping
from causalrff.common.data.numbers import parse_number
from causalrff.common.names import did_you_mean, fold, listed, printable, quoted, repeated
from causalrff.common.study.plan import Covariate, Criterion, Study
from causalrff.common.study.settings_file import read_settings, settings_error


class Role(Enum):
    """The part that a column plays in a study."""

    CRITERION = auto()
    TREATMENT = auto()
    OUTCOME = auto()
    COVARIATE = auto()
    ID = auto()
    CLUSTER = auto()
    TIME = auto()
    START = auto()
    END = auto()


FOLLOW_UP_ROLES = (Role.TIME, Role.START, Role.END)


@dataclass(frozen=True)
class Field:
    """One use of a column. It is read as a number, or as the index of one of its labels."""

    name: str
    role: Role
    labels: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    mapping: ColumnMapping = ColumnMapping()  # noqa: RUF009 (immutable)
    eligible: tuple[str, ...] = ()  # of a criterion's labels
    closed: bool = True  # whether any other label is a fault
    is_status: bool = False  # of a survival outcome

    @property
    def column(self) -> str:
        """Its name in the site's own file."""
        return self.mapping.column or self.name

    @property
    def subject(self) -> str:
        """How a message names the column."""
        alias = f" (the study's {quoted(self.name)})" if self.mapping.column else ""
        return f"column {quoted(self.column)}{alias}"

    @property
    def mapping_table(self) -> str:
        """How a message names its table in the mapping."""
        bare = re.fullmatch(r"[A-Za-z0-9_-]+", self.name)
        return f"[{self.name if bare else quoted(self.name)}] in the mapping"

    @property
    def is_number(self) -> bool:
        """Whether it is read as a number."""
        return not self.labels and self.role not in (Role.ID, Role.CLUSTER, Role.START, Role.END)


def covariate_fields(study: Study) -> list[Field]:
    """The covariates of `study`, in its order."""
    return [
        Field(name, Role.COVARIATE, _labels(covariate), covariate.min, covariate.max)
        for name, covariate in study.covariates.items()
    ]


def cohort_fields(study: Study) -> list[Field]:
    """Every column that `study` reads: in the order of its exclusion reasons, then the rest."""
    treatment, outcome = study.treatment, study.outcome
    analysed = [
        Field(treatment.column, Role.TREATMENT, treatment.labels),
        replace(
            Field(outcome.column, Role.OUTCOME, outcome.labels, outcome.min, outcome.max),
            is_status=bool(outcome.time_columns),
        ),
        *covariate_fields(study),
    ]
    declared = {fold(field.name): field.labels for field in analysed}
    criteria = [_criterion(n, c, declared.get(fold(n), ())) for n, c in study.eligibility.items()]
    others = {Role.TIME: outcome.time, Role.START: outcome.start, Role.END: outcome.end}
    others |= {Role.ID: study.id, Role.CLUSTER: study.cluster}
    return [*criteria, *analysed, *(Field(name, role) for role, name in others.items() if name)]


def further_plans(study: Study) -> list[Study]:
    """For each further outcome of `study`, a plan that keeps the same rows and reads only that."""
    bare = study.model_copy(update={"covariates": {}, "id": None, "cluster": None})
    alone = {"secondary": (), "negative_controls": ()}
    return [bare.model_copy(update={**alone, "outcome": each}) for each in study.further]


def further_fields(study: Study, plan: Study) -> list[Field]:
    """The columns of one of the `study`'s further outcomes, by its `plan`."""
    # A criterion is read as the study reads it, which may be by a covariate's labels.
    criteria = len(study.eligibility)
    return cohort_fields(study)[:criteria] + cohort_fields(plan)[criteria:]


def _every_field(study: Study) -> list[Field]:
    first = len(study.eligibility) + 1  # after the treatment
    further = (field for plan in further_plans(study) for field in cohort_fields(plan)[first:])
    codes = [Field(study.codes.column, Role.ID)] if study.codes else []
    return [*cohort_fields(study), *further, *codes]


def target_fields(study: Study) -> list[Field]:
    """What the target site of a `study` reads: no treatment, and no outcome."""
    return [
        each for each in cohort_fields(study) if each.role not in (Role.TREATMENT, Role.OUTCOME)
    ]


def _labels(covariate: Covariate) -> tuple[str, ...]:
    return ("0", "1") if covariate.type == "binary" else covariate.levels


def _criterion(name: str, criterion: Criterion, declared: tuple[str, ...]) -> Field:
    if not criterion.levels:
        return Field(name, Role.CRITERION, low=criterion.min, high=criterion.max)
    known = Labels(declared)
    eligible = tuple(known.find(level) or level for level in criterion.levels)
    others = tuple(label for label in declared if label not in eligible)
    # Where the study names the ineligible levels too, a label that is neither is a slip.
    closed = bool(others)
    if len(eligible) == 1 and not others and fold(eligible[0]) not in ("t", "f"):
        # Beside its opposite, "Y" is known for a truth value, which TRUE and 1 also spell. A lone
        # "F" may well be female.
        others = {"0": ("1",), "1": ("0",), None: ()}[Labels("01").find(eligible[0])]
    return Field(name, Role.CRITERION, eligible + others, eligible=eligible, closed=closed)


def read_mapping(path: Path | None, study: Study) -> SiteMapping:
    """The mapping at `path`, or an empty one, checked against `study`."""
    if path is None:
        return SiteMapping()
    mapping = read_settings(path, SiteMapping)
    fields = with_mapping(_every_field(study), mapping)
    if faults := list(dict.fromkeys(_mapping_faults(mapping, fields))):
        raise settings_error(path, faults)
    return mapping


def with_mapping(fields: list[Field], mapping: SiteMapping) -> list[Field]:
    """`fields`, each with its own table of `mapping`."""
    tables = {fold(name): table for name, table in mapping.columns.items()}

    def mapped(field: Field) -> Field:
        table = tables.get(fold(field.name), ColumnMapping())
        shared = {k: getattr(table, k) or getattr(mapping, k) for k in ("decimal", "date_order")}
        return replace(field, mapping=table.model_copy(update=shared))

    return [mapped(field) for field in fields]


def unused_tables(mapping: SiteMapping, study: Study) -> list[str]:
    """The tables of `mapping` that `study` does not use. They may serve a site's other studies."""
    names = {fold(field.name) for field in _every_field(study)}
    return [name for name in mapping.columns if fold(name) not in names]


def _mapping_faults(mapping: SiteMapping, fields: list[Field]) -> Iterator[str]:
    if twice := repeated(mapping.columns):
        yield f"{listed(twice)} has two tables (letter case does not count). Merge them."
    names, tables = {fold(f.name) for f in fields}, set(map(fold, mapping.columns))
    unmapped = [field.name for field in fields if fold(field.name) not in tables]
    for name, table in mapping.columns.items():
        if fold(name) not in names:
            yield from _stray_table_faults(name, table, unmapped)
    readers: dict[str, Field] = {}
    for field in fields:
        first = readers.setdefault(fold(field.column), field) if field.mapping.recorded else field
        # A criterion may well be another name for a column that is analysed.
        if first.role is Role.CRITERION:
            readers[fold(field.column)] = field
        elif fold(first.name) != fold(field.name):  # two outcomes may share a column
            yield (
                f"{quoted(first.name)} and {quoted(field.name)} both read the column "
                f"{quoted(field.column)}. Give each its own."
            )
        yield from (f"{printable(field.name)}.{fault}" for fault in _field_faults(field))


def _stray_table_faults(name: str, table: ColumnMapping, unmapped: list[str]) -> Iterator[str]:
    """A table for another study is harmless, but a misspelt one would lose its scale or codes."""
    hint = did_you_mean(table.column or name, unmapped, 1) or did_you_mean(name, unmapped)
    if hint:
        yield (
            f"{printable(name)}: the study has no such column.{hint} "
            "If both names are right, add an empty table for that one."
        )


def _field_faults(field: Field) -> Iterator[str]:
    table = field.mapping
    if not table.recorded and field.role is not Role.COVARIATE:
        yield "recorded: the study cannot do without this column. Only a covariate can be absent."
    if not field.is_number and (table.scale, table.offset) != (1, 0):
        yield "scale: the study does not read this column as a number. Use values for its codes."
    known = Labels(field.labels)
    for code, target in table.values.items():
        if is_missing_word(target):
            continue
        if field.is_number and parse_number(target, ".") is None:
            yield f"values: {quoted(code)} must map to a number, not to {quoted(target)}."
        if field.labels and field.role is not Role.CRITERION and known.find(target) is None:
            yield (
                f"values: {quoted(code)} maps to {quoted(target)}, which the study does not "
                f"declare. Put the site's code on the left, and one of {listed(field.labels)} "
                "on the right."
            )
