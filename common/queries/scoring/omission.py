"""Omission: how far each covariate's missing values leave the estimate confounded.

Blanking a covariate in the rows that have it changes the predicted outcome and the logit of the
propensity. To first order, the covariance of the two changes is the bias in a row that lacks it.
"""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import primary_place
from causalrff.common.kernels.inputs import MISSING
from causalrff.common.models.nuisance import OUTCOME, PROPENSITIES
from causalrff.common.privacy.cells import blurred
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.lending import prepared
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.averages import COMPARED, site_sums
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.roles import roles
from causalrff.common.queries.survival.levels import Baselines, check_baselines
from causalrff.common.queries.survival.patients import scored_site
from causalrff.common.records import Array, Record, Shapes, expect, nested_shapes, zeros
from causalrff.common.study.plan import Study


def incomplete_covariates(layout: Layout) -> Array:
    """Those that vary under a `layout`, and that some patients lack."""
    inputs = layout.inputs
    lacked = inputs.code == MISSING
    return np.intersect1d(inputs.covariate[lacked], inputs.covariate[~lacked])


@dataclass(frozen=True, eq=False)
class OmissionRequest(Record):
    final: FinalFit
    baselines: Baselines | None = None  # for a survival outcome


@dataclass(frozen=True, eq=False)
class OmissionSums(Record):
    """Over the sites that compare their arms. A last axis is the `incomplete_covariates`."""

    covariance: Array  # for each other arm in turn: each site's, times its complete rows
    complete: Array  # those rows
    lacking: Array  # the rows that lack it
    # The plan's estimand with an indicator for each missing covariate, as differences.
    moments: ScoreMoments
    rows: Array  # (arms,), and the next two: as in `AverageSums`
    units: Array
    events: Array


class OmissionQuery(SummedQuery[OmissionRequest, OmissionSums]):
    name = "omission"
    sends = (
        "For each covariate that some patients lack, about how many do, and one sum that says how "
        "strongly it confounds. Also the sums behind the effect, if nothing were done about it."
    )
    max_rounds = 1
    request = OmissionRequest
    reply = OmissionSums
    encoding = WIDE

    def label(self, request: OmissionRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        baselines = request.baselines.digest if request.baselines else b""
        return self.name.encode() + b"\0" + request.final.group.kernels.digest + baselines

    def check_request(self, study: Study, request: OmissionRequest) -> None:
        expect(study.treatment.probability is None, "nothing confounds a trial")
        check_baselines(request.baselines, request.final.group.kernels.layout)

    def reply_shapes(self, study: Study, request: OmissionRequest) -> Shapes:
        arms, size = (
            len(study.arms),
            incomplete_covariates(request.final.group.kernels.layout).shape,
        )
        return nested_shapes(
            covariance=((arms - 1) * size[0],),
            **dict.fromkeys(("complete", "lacking"), size),
            **dict.fromkeys(("rows", "units"), (arms,)),
            moments=ScoreMoments.shapes(arms),
            events=(2 * (arms - 1),),
        )

    def compute(self, rows: Rows, request: OmissionRequest) -> OmissionSums:
        final, study = request.final, rows.study
        layout = final.group.kernels.layout
        if not roles(final.group.kernels.basis).compared[rows.place]:
            return zeros(OmissionSums, self.reply_shapes(study, request))
        covariates = incomplete_covariates(layout)
        (lacking,) = rows.total(
            lambda index: (
                np.isnan(prepared(rows, layout, index).covariates[:, covariates]).sum(0),
            )
        )
        lacking = blurred(lacking, layout.roster.min_cell)
        bias = np.array([_bias(rows, final, covariate) for covariate in covariates])
        bias = bias.reshape(len(covariates), len(study.arms) - 1).T
        complete = np.where(np.isnan(bias[0]), 0, rows.count - lacking)
        site = scored_site(rows, final, np.zeros(len(study.covariates)), request.baselines)
        sums = site_sums(site, compared=True)[0]
        return OmissionSums(
            (np.nan_to_num(bias) * complete).ravel(),
            complete,
            lacking,
            sums.adjusted[primary_place(study)].differences(),
            sums.rows[COMPARED],
            sums.units[COMPARED],
            sums.events[COMPARED],
        )


def _bias(rows: Rows, final: FinalFit, covariate: int) -> Array:
    """(other arms,): in a row that lacks the `covariate`, or NaN if few have it.

    One chunk is sample enough.
    """
    layout, models = final.group.kernels.layout, final.at_home(rows)
    known = prepared(rows, layout, 0).covariates
    known = known[~np.isnan(known[:, covariate])]
    if len(known) < layout.roster.min_cell:
        return np.full(len(rows.arms) - 1, np.nan)
    blanked, flags = known.copy(), np.arange(known.shape[1]) == covariate
    blanked[:, covariate] = np.nan

    def both(name: str) -> Array:
        return np.array([models[name].predictions(each, flags) for each in (known, blanked)])

    outcomes = models[OUTCOME].likelihood.mean(both(OUTCOME)) / outcome_units(layout)[1]
    logits = np.zeros(outcomes.shape)
    for arm, name in enumerate(PROPENSITIES[: len(rows.arms) - 1], 1):
        logits[:, :, arm] = both(name)[:, :, 0] / models[name].likelihood.sd
    # The changes in each arm's log probability. A rarer arm is the more selected.
    selection = logits[0] - logits[1]
    selection -= selection @ layout.roster.arm_shares[:, None]
    pairs = zip((outcomes[0] - outcomes[1]).T, selection.T, strict=True)
    by_arm = np.array([np.cov(*each)[0, 1] for each in pairs])
    return np.asarray(by_arm[1:] - by_arm[0])


OMISSION = OmissionQuery()
