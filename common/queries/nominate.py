"""Nominate: the terms that a site's own residuals suggest. A nomination carries no sum."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from causalrff.common.kernels.terms import TERM_WIDTH, Term, Terms
from causalrff.common.models.design import Design
from causalrff.common.models.search import TermSearch
from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.base import Checked, OwnQuery, Witness
from causalrff.common.queries.cells import MOST_BATCHES
from causalrff.common.queries.fit import FitState, Lender
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.site_model import Path, SiteModel
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.plan import Study

NOMINATIONS = 12


def best_terms(
    model: SiteModel, design: Design, weights: Array, path: Path, min_cell: int
) -> list[Term]:
    """The new terms that the residuals suggest, the best first.

    Args:
        model: The site's.
        design: With the present terms.
        weights: The site's own for it.
        path: The steps that led to them.
        min_cell: No term is named that has a smaller cell in an arm.
    """
    usable = ~np.isin(np.arange(design.inputs.size), design.own)
    if not usable.any():
        return []
    sample = model.sample(design, weights, path)
    covariates, values, arm = sample.covariates, sample.values, sample.arm
    search = TermSearch(design.inputs, usable, sample, design.contrasts(arm)[:, :-1])
    present = dict(zip(design.terms.each, weights[design.features.size :], strict=False))
    ranked = dict.fromkeys(
        term for z2, term in sorted(search.candidates(present), reverse=True) if z2 > 0
    )

    def is_safe(term: Term) -> bool:
        cell = Terms.of([term]).values(design.inputs, covariates, values, slopes=False)[:, 0]
        counts = np.bincount((2 * arm + cell).astype(int), sample.curvature > 0)
        return not is_small(counts, min_cell).any()

    return list(
        islice((term for term in ranked if term not in present and is_safe(term)), NOMINATIONS)
    )


@dataclass(frozen=True, eq=False)
class NominateRequest(Checked):
    state: FitState
    models: Array  # the indices of those that are still growing

    def check(self, site: Witness) -> None:
        paths = self.state.paths
        expect_whole("models", self.models, 0, len(paths) - 1, range(len(paths) + 1))
        expect(all(paths[index].steps for index in self.models), "a model has not been fitted")


@dataclass(frozen=True, eq=False)
class Nominations(Record):
    terms: Array  # (models, NOMINATIONS, TERM_WIDTH), the best first, and then rows of zeros

    def of_model(self, place: int) -> Terms:
        """Those for the model at this `place` in the request."""
        return Terms(self.terms[place][self.terms[place].any(axis=1)])


class NominateQuery(OwnQuery[NominateRequest, Nominations]):
    name = "nominate"
    sends = (
        f"Up to {NOMINATIONS} terms that each model seems to lack here, such as 'age over 75, and "
        "diabetic'. Only covariates and round values are named. No term picks out fewer than "
        "min_cell of this site's patients in an arm."
    )
    max_rounds = MOST_BATCHES
    request = NominateRequest
    reply = Nominations

    def reply_shapes(self, study: Study, request: NominateRequest) -> Shapes:
        return {"terms": (len(request.models), NOMINATIONS, TERM_WIDTH)}

    def check_reply(self, study: Study, request: NominateRequest, reply: Nominations) -> None:
        super().check_reply(study, request, reply)
        kernels = request.state.pool.group.kernels
        for place, index in enumerate(request.models):
            reply.of_model(place).check(kernels.layout.inputs, kernels.models(study)[index].parts)

    def compute(self, rows: Rows, request: NominateRequest) -> Nominations:
        table = np.zeros(self.reply_shapes(rows.study, request)["terms"], np.int64)
        min_cell = request.state.pool.group.roster.min_cell
        for lines, index in zip(table, request.models.tolist(), strict=True):
            lender = Lender.at(rows, request.state, index)
            found = best_terms(lender.model, *lender.latest, lender.path, min_cell)
            lines[: len(found)] = Terms.of(found).table
        return Nominations(table)


NOMINATE = NominateQuery()
