"""What is wrong with a site's rows as a whole, though each cell can be read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import polars as pl

from causalrff.common.data.copies import copied_rows
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field, Role
from causalrff.common.data.labels import is_missing_word
from causalrff.common.data.numbers import parse_number
from causalrff.common.data.rows import CohortBuilder
from causalrff.common.data.strays import Stray, looks_like_code, stray_values
from causalrff.common.names import quoted
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, Cohort

# Fewer missing cells are ordinary at a small site where everybody had the event, or the treatment.
_LEAST_BLANKS, _LEAST_BLANK_SHARE = 5, 0.05


def site_faults(fields: Sequence[Field], site: CohortBuilder) -> Iterator[Fault]:
    """The faults in the rows that one `site` has gathered, which were read as `fields`."""
    cohort, by_role = site.cohort(), {field.role: field for field in fields}
    if Role.OUTCOME not in by_role:  # at a target site, where alike rows are ordinary
        return
    yield from outcome_faults(fields, site)
    yield from _only_ticked(by_role[Role.TREATMENT], cohort.treatment, site.missing[Role.TREATMENT])
    columns = [cohort.treatment, cohort.outcome, *cohort.covariates.T]
    columns += [] if cohort.time is None else [cohort.time]
    # Distinct ids show that alike rows are different patients, and a cluster's rows count together.
    if not by_role.keys() & {Role.ID, Role.CLUSTER}:
        yield from _copies(columns, site.lines)


def outcome_faults(fields: Sequence[Field], site: CohortBuilder) -> Iterator[Fault]:
    """The faults in the outcome that one `site` has gathered, which was read among `fields`."""
    cohort, by_role = site.cohort(), {field.role: field for field in fields}
    yield from _codes(by_role[Role.OUTCOME], cohort.outcome, site.lines)
    if cohort.time is not None:
        last = by_role.get(Role.TIME) or by_role[Role.END]
        yield from _codes(last, cohort.time, site.lines)
        yield from _untimed(last, cohort.outcome, site.untimed)
    yield from _only_ticked(by_role[Role.OUTCOME], cohort.outcome, site.missing[Role.OUTCOME])


def unsettled_strays(field: Field, values: Array) -> list[Stray]:
    """Far-off `values` of `field`, in the site's units, that no bound or mapping vouches for."""
    if not field.is_number:
        return []
    vouched = {parse_number(target, ".") for target in field.mapping.values.values()}
    bounds = (field.low, field.high) if field.mapping.scale > 0 else (field.high, field.low)
    return [
        stray
        for stray in stray_values(_as_written(field, values))
        if bounds[stray.value > stray.low] is None and Decimal(str(stray.value)) not in vouched
    ]


def with_codes(fields: Sequence[Field], cohort: Cohort) -> Cohort:
    """A `cohort` that was read as `fields`, with the undeclared codes in its covariates noted."""
    covariates = [field for field in fields if field.role is Role.COVARIATE]
    codes = [
        (at, float(values[np.argmax(_as_written(field, values) == stray.value)]))
        for at, (field, values) in enumerate(zip(covariates, cohort.covariates.T, strict=True))
        for stray in unsettled_strays(field, values)
        if looks_like_code(stray.value)
    ]
    return replace(cohort, codes=tuple(codes))


def stray_mend(field: Field, stray: Stray) -> str:
    """What to do about `stray`, a value of `field`."""
    value = f"{stray.value:.10g}"
    bounds = ", or give the column a min and max in the study file" * (field.role is not Role.TIME)
    return (
        f"{stray}. If it stands for unknown, write missing = [{value}] under "
        f'{field.mapping_table}. If it is real, write values = {{ "{value}" = {value} }} '
        f"there{bounds}."
    )


def is_only_ticked(field: Field, values: Array, missing: int) -> bool:
    """Whether `field` has only its second label in `values`, beside `missing` unexplained cells."""
    explained = any(map(is_missing_word, field.mapping.codes))
    many = missing >= max(_LEAST_BLANKS, _LEAST_BLANK_SHARE * len(values))
    flag = len(field.labels) == 2 or field.is_status
    ticked = flag and many and (values == 1).any() and not (values == 0).any()
    return bool(ticked and not explained)


def ticked_mend(field: Field) -> str:
    """What to do about a `field` that is only ticked or blank."""
    no = quoted(field.labels[0])
    return (
        f'If blank means {no}, write values = {{ "" = {no} }} under {field.mapping_table}. '
        'If it means unknown, write missing = [""] there.'
    )


def _as_written(field: Field, values: Array) -> Array:
    scale, offset = field.mapping.scale, field.mapping.offset
    if (scale, offset) == (1, 0):
        return values
    return pl.Series((values - offset) / scale).round_sig_figs(10).to_numpy()


def _codes(field: Field, values: Array, lines: Array) -> Iterator[Fault]:
    for stray in unsettled_strays(field, values):
        # One far-off patient may be real, unless the value is a code by its very digits. Many
        # rightly share a far-off time, at which the study ended.
        if looks_like_code(stray.value) or (stray.rows > 2 and field.role is not Role.TIME):
            fault = Fault(field.subject, "what may be a code", stray_mend(field, stray))
            cells = pl.Series(_as_written(field, values))
            shown = cells.cast(pl.String).str.strip_suffix(".0")
            fault.add(cells == stray.value, pl.Series(lines), shown)
            yield fault


def _untimed(field: Field, statuses: Array, untimed: Mapping[int, Array]) -> Iterator[Fault]:
    """A date of death is blank for the living, without whom everybody would seem to have died."""
    who = {CENSORED: "were censored", EVENT: "had the event", COMPETING: "had a competing event"}
    for status, missing in untimed.items():
        most = len(missing) >= _LEAST_BLANKS and len(missing) > (statuses == status).sum()
        if most and not any(map(is_missing_word, field.mapping.codes)):
            fault = Fault(
                field.subject,
                f"most patients who {who[status]} have no time of follow-up. There is none",
                "Give it for every patient: up to the event, or else to when they were last known "
                f'to be free of it. If it is truly unknown, write missing = [""] under '
                f"{field.mapping_table}.",
                lambda _: "none",
            )
            fault.add(pl.Series(missing > 0), pl.Series(missing), pl.Series(missing))
            yield fault


def _only_ticked(field: Field, values: Array, missing: Array) -> Iterator[Fault]:
    if is_only_ticked(field, values, len(missing)):
        problem = f"{quoted(field.labels[1])} but never {quoted(field.labels[0])}, and no value"
        fault, lines = (
            Fault(field.subject, problem, ticked_mend(field), lambda _: "none"),
            pl.Series(missing),
        )
        fault.add(lines > 0, lines, lines)
        yield fault


def _copies(columns: Sequence[Array], lines: Array) -> Iterator[Fault]:
    if (first := copied_rows(columns)) is not None:
        fault = Fault(
            "copies, far more than chance would give",
            "the treatment, outcome and covariates of an earlier patient",
            "Keep one row for each patient: a join or a second export may have repeated them. If "
            "they are different patients, name the column that tells them apart, as id in the "
            'study file, or at the top of the mapping (distinct_by = "its name"). If a patient '
            "rightly has several rows, name the patient's column as cluster in the study file.",
            lambda line: f"as {line}",
        )
        fault.add(
            pl.Series(first != np.arange(len(first))), pl.Series(lines), pl.Series(lines[first])
        )
        yield fault
