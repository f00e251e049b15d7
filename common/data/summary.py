"""What was read from a site's table, for its steward's own screen."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from causalrff.common.data.dates import ORDER_WORDS
from causalrff.common.data.fields import Field, Role, unused_tables
from causalrff.common.data.labels import Labels
from causalrff.common.data.reader import Reader
from causalrff.common.data.screening import (
    is_only_ticked,
    stray_mend,
    ticked_mend,
    unsettled_strays,
)
from causalrff.common.names import counted, fold, listed, printable, quoted
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, Cohort
from causalrff.common.study.plan import Criterion, Outcome


def summarise(reader: Reader, cohort: Cohort) -> str:
    """Counts and ranges of `cohort`, and what `reader` noticed in reading it."""
    kept, left_out = len(cohort.outcome), sum(cohort.excluded)
    lines = [f"{reader.table.name}: {counted(kept + left_out, 'row')}, of which {kept:,} are kept"]
    reasons = zip(reader.study.exclusion_reasons, cohort.excluded, strict=True)
    for index, (reason, count) in enumerate(reasons):
        # A site's own word for an eligible level would otherwise pass for an exclusion.
        others = reader.other_labels(index)
        found = f" (it holds {listed(others)})" if others else ""
        lines += [f"  {count:,} left out, {reason}{found}"] if count else []

    if cohort.cluster is not None and kept:
        sizes = np.bincount(cohort.cluster)
        lines.append(
            f"  {counted(len(sizes), 'cluster')}, of {sizes.min():,} to {sizes.max():,} rows"
        )

    roles = (Role.TREATMENT, Role.OUTCOME, Role.COVARIATE)
    analysed = [field for field in reader.fields if field.role in roles]
    columns = [cohort.treatment, cohort.outcome, *cohort.covariates.T]
    width = max(len(field.name) for field in analysed)
    lines += ["", "The kept rows, in the study's labels and units:"]
    for field, values in zip(analysed, columns, strict=True):
        source = f" (from {quoted(field.column)})" if field.mapping.column else ""
        lines.append(f"  {field.name:<{width}}  {_describe(field, values)}{source}")

    if cohort.time is not None and not np.isnan(cohort.outcome).all():
        lines += ["", *_follow_up(reader.study.outcome, cohort.outcome, cohort.time)]
    for plan, each, rows in zip(reader.study.further, reader.further, cohort.further, strict=True):
        field = next(field for field in each.fields if field.role is Role.OUTCOME)
        lines += [
            "",
            f"  For {quoted(plan.name)}, {field.subject}: {_describe(field, rows.outcome)}",
        ]
        if rows.time is not None and not np.isnan(rows.outcome).all():
            lines += _follow_up(plan, rows.outcome, rows.time)
    for name, order in reader.date_orders().items():
        lines.append(f"  Dates such as 01/02/03 in {quoted(name)} are read {ORDER_WORDS[order]}.")

    for field, values in zip(analysed[2:], columns[2:], strict=True):
        for stray in unsettled_strays(field, values):
            where = f"{field.subject}, in {counted(stray.rows, 'row')}"
            lines += ["", f"CHECK {where}: {stray_mend(field, stray)}"]
        if field.labels == ("0", "1") and is_only_ticked(field, values, np.isnan(values).sum()):
            lines += [
                "",
                f"CHECK {field.subject}: it is only ticked or blank. {ticked_mend(field)}",
            ]

    if clipped := reader.clipped():
        counts = ", ".join(f"{count:,} of {quoted(name)}" for name, count in clipped.items())
        lines += ["", f"[privacy] moves values outside the bounds to the nearer one: {counts}."]
    if unused := unused_tables(reader.mapping, reader.study):
        lines += [
            "",
            f"The mapping also describes {listed(unused)}, which this study does not use.",
        ]
    lines += [line for note in reader.table.notes() for line in ("", note)]
    return "\n".join(map(printable, lines))


def prediction_notes(
    reader: Reader,
    covariates: Array,
    ignored: Collection[str],
    unseen_levels: Mapping[str, list[int]],
) -> list[str]:
    """What to bear in mind about predictions for the `covariates` that a `reader` read.

    The model `ignored` some covariates, and nobody in its study had the `unseen_levels`.
    """
    notes = reader.table.notes()
    if gaps := int(np.isnan(covariates).any(axis=1).sum()):
        notes.append(f"Predictions for {counted(gaps, 'patient')} rest on incomplete covariates.")
    criteria = {fold(name): criterion for name, criterion in reader.study.eligibility.items()}
    for field, values in zip(reader.fields, covariates.T, strict=True):
        if (criterion := criteria.get(fold(field.name))) and (
            count := _ineligible(field, criterion, values)
        ):
            notes.append(
                f"The study would have left out {counted(count, 'patient')} by "
                f"{quoted(field.name)}, so its model has seen nobody like them."
            )
        if field.name in ignored:
            notes.append(
                f"{quoted(field.name)} did not vary in the study, so predictions ignore it."
            )
        elif len(unseen := values[np.isin(values, unseen_levels.get(field.name, []))].astype(int)):
            levels = listed(field.labels[level] for level in np.unique(unseen))
            notes.append(
                f"Nobody in the study had {quoted(field.name)} = {levels}. "
                f"Do not rely on the predictions for {counted(len(unseen), 'such patient')}."
            )
    return notes


def _follow_up(outcome: Outcome, status: Array, time: Array) -> Iterator[str]:
    status, time = status[~np.isnan(status)], time[~np.isnan(status)]
    horizon, unit = outcome.horizon or np.inf, outcome.time_unit
    yield f"Follow-up: median {np.median(time):g} {unit}, from {time.min():g} to {time.max():g}."
    counts = {"had the event": ((status == EVENT) & (time <= horizon)).sum()}
    if outcome.competing:
        counts["had a competing event"] = ((status == COMPETING) & (time <= horizon)).sum()
    counts["were censored earlier"] = ((status == CENSORED) & (time < horizon)).sum()
    counts["were still followed"] = len(time) - sum(counts.values())
    yield f"  By {horizon:g} {unit}: " + ", ".join(f"{n:,} {w}" for w, n in counts.items()) + "."
    if time.max() < horizon:
        yield f"  CHECK: nobody here was followed to the horizon. Are the times in {unit}?"


def _ineligible(field: Field, criterion: Criterion, values: Array) -> int:
    if field.labels and criterion.levels:
        found = set(map(Labels(field.labels).find, criterion.levels))
        others = [index for index, label in enumerate(field.labels) if label not in found]
        return int(np.isin(values, others).sum())
    if field.labels or criterion.levels:
        return 0
    low = -np.inf if criterion.min is None else criterion.min
    high = np.inf if criterion.max is None else criterion.max
    return int(((values < low) | (values > high)).sum())


def _describe(field: Field, values: Array) -> str:
    present = values[~np.isnan(values)]
    if not len(present):
        return "never recorded here"
    if field.labels:
        labels = field.labels
        if field.is_status and labels[COMPETING:]:
            labels = (*labels[:COMPETING], " or ".join(labels[COMPETING:]))
        counts = np.bincount(present.astype(int), minlength=len(labels))
        tally = list(zip(labels, counts, strict=True))
        parts = [", ".join(f"{label}: {count:,}" for label, count in tally if count)]
        if absent := [label for label, count in tally if not count]:
            parts.append(f"never recorded here: {listed(absent)}")
    else:
        parts = [f"mean {present.mean():.4g}, from {present.min():.4g} to {present.max():.4g}"]
    if missing := len(values) - len(present):
        parts.append(f"{missing:,} missing")
    return "; ".join(parts)
