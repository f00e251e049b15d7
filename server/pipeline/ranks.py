"""Find each continuous column's quantiles by counting, and lay out the models' inputs."""

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.kernels.inputs import MISSING, VALUE, level_counts, possible_inputs
from causalrff.common.kernels.quantiles import RunningCounts, first_edges
from causalrff.common.names import listed
from causalrff.common.privacy.cells import ALL_BUT_FEW
from causalrff.common.queries.ranks import RANKS, Layout, RankCounts, RankRequest, declared_bounds
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.records import Array
from causalrff.server.pipeline.census import Census, constant_outcome
from causalrff.server.pipeline.denoise import NoisySession
from causalrff.server.pipeline.federation import Total
from causalrff.server.pipeline.session import Session


def rank_columns(session: Session, census: Census, intervals: Intervals | None) -> Layout:
    """The layout for the `session`'s study, given its `census` and any `intervals` of time."""
    study, roster, declared = session.study, census.roster, declared_bounds(session.study)

    def count(edges: list[Array]) -> tuple[RankRequest, Total[RankCounts]]:
        sizes = np.array([len(each) for each in edges], np.int64)
        request = RankRequest(roster, sizes, np.concatenate([np.zeros(0), *edges]))
        return request, session.total(RANKS, request)

    edges = [first_edges()] * len(declared)
    columns = [RunningCounts(np.zeros(0), np.zeros(0, int), 0, roster.min_cell)] * len(declared)
    if isinstance(session, NoisySession):
        columns = session.uncounted(roster)
        edges = [column.finer_edges() for column in columns]
    for _ in range(RANKS.max_rounds - 1):
        if not any(map(len, edges)):
            break
        request, total = count(edges)
        found = zip(
            columns, edges, request.by_column(total.value.below), total.value.present, strict=True
        )
        columns = [column.with_counts(new, below, int(rows)) for column, new, below, rows in found]
        edges = [column.finer_edges() for column in columns]
    request, total = count([column.knots() for column in columns])

    def layout(used: Array) -> Layout:
        return Layout(
            request, total.value, total.receipts, level_counts(study), declared, used, intervals
        )

    if not study.outcome.kind.is_risk and columns[-1].is_constant:
        raise constant_outcome(study.outcome.column, "it is the same for every patient")
    found_layout = layout(_informative(layout(np.zeros(0, np.int64)), census, columns))
    if not len(found_layout.columns) and roster.rows.sum() >= 4 * roster.min_cell:
        raise InputError(
            f"every covariate is constant ({listed(study.covariates)}). Declare one that varies."
        )
    return found_layout


def _informative(layout: Layout, census: Census, columns: list[RunningCounts]) -> Array:
    """The inputs that vary, without one level of each covariate that the others imply."""
    covariate, code = possible_inputs(layout.levels)
    counts, used = census.tally.covariates, np.zeros(len(code), bool)
    ranked = iter(zip(layout.scales, columns, strict=False))
    for at in range(len(layout.levels)):
        own = np.flatnonzero(covariate == at)
        used[own] = counts[own].any(axis=1)
        if code[own[0]] == VALUE:
            scale, column = next(ranked)
            used[own] = (
                scale.varies,
                used[own[0]] & (used[own[1]] | column.has_rows_beyond(scale.usual)),
            )
        else:
            # The rest, with all rare levels, is then as large as it can be in the smaller arm.
            known = np.where(counts[own] < census.roster.min_cell, 0, counts[own])
            known = np.where(counts[own] == ALL_BUT_FEW, census.roster.arms.sum(axis=0), known)
            order = np.lexsort(
                (
                    known.sum(axis=1),
                    known.min(axis=1),
                    used[own] & (code[own] != MISSING),
                    known.any(axis=1) & (code[own] != MISSING),
                )
            )
            used[own[order[-1]]] = False
    return np.flatnonzero(used)
