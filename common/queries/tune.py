"""Tune: the gradient of a site's evidence in the kernels' parameters."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.evidence import COUPLING, RELEVANCES, minus_log_evidence
from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.models.clusters import thinned
from causalrff.common.models.nuisance import OUTCOME
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.census import Roster
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.lending import (
    budgets,
    is_tuned,
    lent_targets,
    models_of,
    worth_of_a_row,
)
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.plan import Study

# A kernel's few parameters are well known from this many rows, and all rows revise its variances.
_STUDY_ROWS, _LEAST_ROWS, _MOST_ROWS = 3072, 128, 1024
# A block's cost grows with its square. The outcome's kernel matters most, so its blocks are larger.
OUTCOME_BLOCK, OTHER_BLOCK = 256, 96


def tuning_rows(roster: Roster) -> Array:
    """(sites,): how many rows each of the `roster` tunes on."""
    share = np.clip(_STUDY_ROWS * roster.rows // roster.rows.sum(), _LEAST_ROWS, _MOST_ROWS)
    return np.asarray(np.minimum(roster.rows, share))


@dataclass(frozen=True, eq=False)
class TuneRequest(Checked):
    basis: Basis
    parameters: Array  # (models, RELEVANCES + inputs)

    def check(self, site: Witness) -> None:
        models = len(models_of(site.rows, self.basis.layout))
        expect_shape(
            "parameters", self.parameters, models, RELEVANCES + self.basis.standardiser.inputs
        )
        expect(np.all(np.abs(self.parameters) <= 10), "the parameters are out of range")
        # A far shorter length scale would make a feature of each patient.
        expect(np.all(self.parameters[:, RELEVANCES:] <= 3.001), "the parameters are out of range")
        expect(np.all(np.abs(self.parameters[:, COUPLING]) < 1), "the parameters are out of range")


@dataclass(frozen=True, eq=False)
class Evidence(Record):
    loss: Array  # (models,), minus the log evidence
    gradient: Array  # (models, RELEVANCES + inputs)


class TuneQuery(SummedQuery[TuneRequest, Evidence]):
    name = "tune"
    sends = (
        f"How well a proposed kernel explains up to {_MOST_ROWS:,} rows taken at random: one "
        "number for each model, and its gradient in the kernel's parameters."
    )
    max_rounds = 12
    request = TuneRequest
    reply = Evidence

    def reply_shapes(self, study: Study, request: TuneRequest) -> Shapes:
        return {"loss": request.parameters.shape[:1], "gradient": request.parameters.shape}

    def compute(self, rows: Rows, request: TuneRequest) -> Evidence:
        basis, kernel, arms = request.basis, KERNELS[rows.study.model.kernel], len(rows.arms)
        samples = rows.latest(self.name, basis.digest, lambda: _samples(rows, basis))
        loss, gradient = np.zeros(len(samples)), np.zeros(request.parameters.shape)
        for model, (blocks, covered) in enumerate(samples):
            for block in blocks:
                linear, contrasts, targets = block[:, arms:], block[:, 1:arms], block[:, 0]
                value, slope = minus_log_evidence(
                    kernel,
                    request.parameters[model],
                    linear,
                    basis.standardiser.owner,
                    contrasts,
                    targets,
                )
                loss[model] += value
                gradient[model, :covered] += slope[:covered]
        return Evidence(loss, gradient)


def _samples(rows: Rows, basis: Basis) -> list[tuple[list[Array], int]]:
    """For each model: blocks of the target, contrasts and linear columns, and its budget."""
    layout, roster = basis.layout, basis.layout.roster
    lent = lent_targets(rows, layout, roster.everybody, basis.shared.clearance.few_events)
    found = []
    for model, targets in zip(models_of(rows, layout), lent, strict=True):
        order = rows.shuffled[: 16 * _MOST_ROWS]
        if rows.cohort.cluster is not None:
            order = thinned(order, rows.cohort.cluster, worth_of_a_row(rows, layout, targets))
        chunk = rows.take(order[~np.isnan(targets[order])][: tuning_rows(roster)[rows.place]])
        linear = basis.standardiser(
            layout.inputs.values(layout.inputs.without_strays(chunk.covariates))
        )
        in_arm = np.equal.outer(chunk.treatment, range(len(rows.arms)))
        contrasts = (in_arm - roster.arm_shares)[:, 1:] * (model.parts > 1)
        table = np.column_stack(
            [basis.standardised(rows, model, targets)[chunk.at], contrasts, linear]
        )
        count = -(-len(table) // (OUTCOME_BLOCK if model.name == OUTCOME else OTHER_BLOCK))
        covered = int(budgets(roster, roster.everybody, model.name)[rows.place])
        covered *= is_tuned(rows.study, model.name)
        found.append((np.array_split(table, count) if count and covered else [], covered))
    return found


TUNE = TuneQuery()
