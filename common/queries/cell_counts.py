"""Counting a site's cells, and judging which of them are small."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from causalrff.common.kernels.inputs import VALUE
from causalrff.common.privacy.cells import exposing, is_small, veiled
from causalrff.common.queries.lending import lent_targets, prepared
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.records import Array, Record
from causalrff.common.study.plan import Study

if TYPE_CHECKING:
    from causalrff.common.queries.cells import CellRequest


def subgroup_classes(study: Study) -> list[tuple[int, float]]:
    """The covariate and code of each level of the `study`'s subgroups, with NaN for lacking it."""
    return [
        (list(study.covariates).index(name), code)
        for name in study.subgroups
        for code in [*range(len(study.covariates[name].level_names)), np.nan]
    ]


@dataclass(frozen=True, eq=False)
class CellCounts(Record):
    """There is a table for each arm within each set of rows that some model learns from."""

    sizes: Array  # (tables, 1 + cells), of which the first is everybody
    # (tables, 2, pairs): the rows in just one cell of each pair, and the other rows, `veiled`.
    # Bare, those of a level that one patient has would give all of that patient's other levels.
    differences: Array

    def __sub__(self, other: "CellCounts") -> "CellCounts":
        return CellCounts(self.sizes - other.sizes, self.differences - other.differences)


def count_cells(rows: Rows, request: "CellRequest") -> CellCounts:
    """The counts that a `request` asks of one site's `rows`."""
    layout, study, roster = request.layout, rows.study, request.layout.roster
    outcome = lent_targets(rows, layout, request.members, guard_events=False)[0]
    speaks = request.takes_part[request.members.index(rows.place)]
    speaks &= not roster.silent(request.members, roster.min_cell)[rows.place]
    terms, judged = request.terms, request.shape(study)[1]

    def work(index: int) -> tuple[Array, ...]:
        chunk = prepared(rows, layout, index)
        cells = [np.ones(len(chunk.at)), layout.inputs.cells(chunk.covariates, chunk.values)]
        if len(terms):
            cells.append(terms.values(layout.inputs, chunk.covariates, chunk.values, slopes=False))
        else:
            cells.append((outcome[chunk.at] == 1) & study.outcome.kind.is_risk)
            classes = [
                np.isnan(chunk.covariates[:, at])
                if np.isnan(code)
                else chunk.covariates[:, at] == code
                for at, code in subgroup_classes(study)
            ]
            cells += classes
            for event in (0, 1) * study.outcome.kind.is_risk:
                cells += [each & (outcome[chunk.at] == event) for each in classes]
        table = np.column_stack([np.asarray(each, np.float32) for each in cells])
        sets = [speaks]
        sets += [speaks & ~np.isnan(outcome[chunk.at])] * roster.outcomes_missing
        sets += [speaks & rows.has_every_arm] * (not roster.comparable.all())
        pieces = [
            table[each & (chunk.arm == arm)] for each in sets for arm in range(len(rows.arms))
        ]
        sizes = np.array([piece.sum(axis=0) for piece in pieces])
        return sizes, np.array([piece[:, -judged:].T @ piece[:, 1:] for piece in pieces])

    sizes, overlaps = (sums.astype(np.int64) for sums in rows.total(work, LENDING_CHUNKS))
    later, earlier = request.pairs(study)
    shared = overlaps[:, later - (overlaps.shape[2] - judged), earlier]
    differ = sizes[:, 1 + later] + sizes[:, 1 + earlier] - 2 * shared
    # The same numbers whoever the members are, so that a group's total can leave the study's.
    random = rows.random("cells", int.from_bytes(terms.digest))
    if not len(terms) and study.outcome.kind.is_risk:
        # A small class's events are its few outcomes, and so is what the other classes' leave.
        classes, *events = _by_class(sizes, layout)
        for each in events:
            each[:] = veiled(each * ~is_small(classes, roster.min_cell), roster.min_cell, random)
    differences = np.stack([differ, sizes[:, :1] - differ], axis=1)
    return CellCounts(sizes, veiled(differences, roster.min_cell, random))


def _by_class(sizes: Array, layout: Layout) -> list[Array]:
    """Views of a risk's `sizes`: the subgroups' classes, those without the event, and with it."""
    return np.split(sizes[:, 2 + layout.inputs.size :], 3, axis=1)


def judge_cells(study: Study, request: "CellRequest", counts: CellCounts) -> Array:
    """(judged cells,): those of a `study`'s `request` that these `counts` show to be unsafe."""
    sizes, layout, min_cell = counts.sizes, request.layout, request.layout.roster.min_cell
    found = exposing(
        sizes, counts.differences, request.kinds(study), request.pairs(study), min_cell
    )
    if not len(request.new.model):
        _flag_remainders(found, sizes, layout)
        if study.outcome.kind.is_risk:
            # Sites withhold the events of a small class, so a total of none may stand for a few.
            classes, *events = _by_class(sizes, layout)
            doubtful = np.hstack([(each == 0) & (classes > 0) for each in events])
            found[len(found) - doubtful.shape[1] :] |= doubtful.any(axis=0)
    return found[-request.shape(study)[1] :]


def _flag_remainders(found: Array, sizes: Array, layout: Layout) -> None:
    """Flag all of a covariate's indicators, where those in its other classes could be few.

    Which classes those are depends on the other sites' votes too, so any small class counts.
    """
    inputs, min_cell = layout.inputs, layout.roster.min_cell
    for covariate in np.unique(inputs.covariate[inputs.code != VALUE]):
        own = np.flatnonzero((inputs.covariate == covariate) & (inputs.code != VALUE))
        rest = sizes[:, 0] - sizes[:, 1 + own].sum(axis=1)
        small = is_small(rest, min_cell) | is_small(sizes[:, 1 + own], min_cell).any(axis=1)
        found[own] |= np.any(small & (rest < min_cell))
