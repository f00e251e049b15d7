"""Signature: a site's own estimate of a few leading weights, by which its peers are found."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.linear import Quadratic
from causalrff.common.models.nuisance import OUTCOME
from causalrff.common.privacy.cells import ROWS_PER_WEIGHT
from causalrff.common.queries.arm_budgets import arm_budgets, leading_within
from causalrff.common.queries.base import Checked, OwnQuery, Witness
from causalrff.common.queries.cells import CellClaim, CellRequest
from causalrff.common.queries.group import PeerGroup
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.lending import is_fitted, learning_rows, lent_targets
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.site_model import SiteModel
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.plan import Study

ROWS_PER_DIRECTION, MOST_SIGNATURE = 10, 64
_CHUNKS = 4  # 8,000 rows tell the closest correlations that are weighed apart


@dataclass(frozen=True, eq=False)
class SignatureRequest(Checked):
    """A small site that turned out to have no peer is asked again, since it lends nothing else."""

    kernels: TunedKernels
    site: Array  # (): its place
    alone: PeerGroup | None

    def directions(self, study: Study) -> list[Array]:
        """For each model of the `study`, the features that the reply is about."""
        roster, found = self.kernels.layout.roster, []
        for index, model in enumerate(self.kernels.models(study)):
            part = self.kernels.features(study, index).part
            size = int(leading_within(part, arm_budgets(roster, (int(self.site),)).shared))
            rows = int(learning_rows(roster, (int(self.site),), model.name)[0])
            rows *= is_fitted(study, model.name)
            short = np.arange(1, min(size, 1 + min(rows // ROWS_PER_DIRECTION, MOST_SIGNATURE)))
            longer = np.arange(min(size, rows // ROWS_PER_WEIGHT) * (model.name == OUTCOME))
            found.append(np.setdiff1d(longer, short) if self.alone else short)
        return found

    def check(self, site: Witness) -> None:
        expect_whole("site", self.site, site.rows.place, site.rows.place)
        lends = self.alone and (self.alone.clearance or len(self.alone.members) > 1)
        expect(not lends, "only a site that lends nothing else sends a longer signature")


@dataclass(frozen=True, eq=False)
class Signature(Record):
    """Each model's directions in turn, under the prior N(0, 1)."""

    mean: Array
    variance: Array


class SignatureQuery(OwnQuery[SignatureRequest, Signature]):
    name = "signature"
    sends = (
        f"This site's own estimate, and its variance, of each model's leading weights: one for "
        f"every {ROWS_PER_DIRECTION} rows, and {MOST_SIGNATURE} at most. If the site is small and "
        f"turns out to have no peer, one for every {ROWS_PER_WEIGHT} rows for the outcome, in "
        "place of any gradient. Levels that are rare here are left out."
    )
    max_rounds = 2
    request = SignatureRequest
    reply = Signature

    def reply_shapes(self, study: Study, request: SignatureRequest) -> Shapes:
        return dict.fromkeys(("mean", "variance"), (sum(map(len, request.directions(study))),))

    def check_reply(self, study: Study, request: SignatureRequest, reply: Signature) -> None:
        super().check_reply(study, request, reply)
        expect(
            np.all(reply.variance > 1e-20) and np.all(np.abs(reply.mean) < 1e9),
            "it is out of range",
        )

    def compute(self, rows: Rows, request: SignatureRequest) -> Signature:
        kernels, layout = request.kernels, request.kernels.layout
        alone, inputs = CellRequest.on_inputs(layout, (rows.place,)), layout.inputs.size
        flags = CellClaim(alone, None, np.zeros(0, np.int64), None).objections(rows)
        own = flags[:inputs] | kernels.basis.shared.clearance.rare_inputs
        lent, found = lent_targets(rows, layout, alone.members, guard_events=False), []
        for index, directions in enumerate(request.directions(rows.study)):
            if not len(directions) or (index == 0 and flags[inputs]):
                found.append(np.array([np.zeros(len(directions)), np.ones(len(directions))]))
                continue
            model = SiteModel(rows, kernels, index, own, lent[index], _CHUNKS)
            design = model.design(Terms.of([]))
            prior = Quadratic.prior(np.append(np.ones(design.shareable), design.own_variances))
            posterior = (model.loss(design, model.path)[0] + prior).posterior()
            found.append(np.array([posterior.mean, np.diag(posterior.covariance)])[:, directions])
        return Signature(*np.hstack(found))


SIGNATURE = SignatureQuery()
