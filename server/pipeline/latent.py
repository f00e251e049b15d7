"""Under `latent`, find the bias that is left after adjusting for the proxies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalrff.common.models.fitted import DRAWS
from causalrff.common.models.latent.bias import OUTCOME_TERMS, TREATMENT_LINK, MetropolisSampler
from causalrff.common.models.latent.regression import (
    MOST_NEWTON_STEPS,
    NewtonFit,
    Regressions,
    Sandwich,
)
from causalrff.common.models.latent.stored import BiasDraws, Correction
from causalrff.common.queries.latent.proxies import (
    PROXY_ERROR,
    MeasuredGroup,
    MeasurementError,
)
from causalrff.common.queries.latent.regress import (
    LATENT_SLOPES,
    LATENT_STEP,
    GroupRegressions,
    LatentStep,
)
from causalrff.common.queries.latent.score import LATENT_BIAS, LATENT_OWN_BIAS, BiasRequest
from causalrff.common.records import Array, Record, symmetric, triangle_size
from causalrff.server.pipeline.peers import by_site
from causalrff.server.pipeline.proxies import Proxies
from causalrff.server.pipeline.score import Scores
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class HiddenBias(Record):
    """What to take off the doubly robust estimates, and to add to their variances."""

    correction: Correction  # with each site's own bias
    bias: Array  # ()
    added: Array  # ()
    site_added: Array  # (sites,)
    acceptance: Array  # ()
    trace: Array  # (rounds,): the largest squared Newton step, in standard deviations
    converged: Array  # ()


def fit_latent(session: Session, proxies: Proxies, scores: Scores) -> HiddenBias:
    """The bias that a `session`'s `proxies` leave in its doubly robust `scores`."""
    measured, everybody, scoring = proxies.groups, session.everybody, scores.scoring
    groups = [each.group for each in measured]
    roster = groups[0].roster
    error = session.totals(PROXY_ERROR, by_site(groups, measured))[everybody].value
    error = MeasurementError(error.covariance / roster.rows.sum())
    lending = [each for each in measured if each.lends]
    regressions, trace, converged = _regress(session, lending)
    settled = [GroupRegressions(each, scoring, regressions.get(each)) for each in measured]
    asked = by_site(groups, settled)
    slopes = session.totals(LATENT_SLOPES, {at: r for at, r in asked.items() if r.regressions})
    requests = [
        BiasRequest(each, slopes[group.members].value if each.regressions else None, error)
        for group, each in zip(groups, settled, strict=True)
    ]
    asked_bias = by_site(groups, requests)
    sums = session.totals(LATENT_BIAS, asked_bias)[everybody].value
    reported = scoring.roles.reporting & scoring.roles.compared
    own = session.each(LATENT_OWN_BIAS, {at: r for at, r in asked_bias.items() if reported[at]})

    sd, rows = (
        scoring.basis.likelihood(groups[0].kernels.models(session.study)[0]).sd,
        max(int(roster.rows @ scoring.roles.compared), 1),
    )
    from_error = sums.by_error @ symmetric(error.covariance) @ sums.by_error
    bias, added = sums.bias * sd / rows, (sums.added + from_error) * (sd / rows) ** 2
    # A site that keeps its own figures has the study's, and may differ from it by as much again.
    site_bias, site_added = np.full((len(everybody), 2), [bias, max(added, 0) + bias**2]).T.copy()
    site_bias[reported] = [each.bias * sd for each in own]
    site_added[reported] = [each.added * sd**2 for each in own]
    ratio = max((sums.added + from_error) / max(sums.modelled + from_error, 1e-12), 1)
    correction = _correction(session, requests, site_bias, np.maximum(site_added, 0), ratio)
    figures = bias, added, site_added, sums.accepted / rows
    return HiddenBias(correction, *figures, np.array(trace, float), np.array(int(converged)))


def _regress(
    session: Session, lending: list[MeasuredGroup]
) -> tuple[dict[MeasuredGroup, Regressions], list[float], bool]:
    """The treatment's regression in each `lending` group, and then the outcome's."""
    first, second = ({each: NewtonFit(*each.priors()[at]) for each in lending} for at in range(2))
    trace = []

    def settle(
        fits: dict[MeasuredGroup, NewtonFit], ask: Callable[[MeasuredGroup], LatentStep]
    ) -> None:
        for _ in range(MOST_NEWTON_STEPS):
            if active := [each for each, fit in fits.items() if not fit.settled]:
                requests = by_site([each.group for each in active], map(ask, active))
                totals = session.totals(LATENT_STEP, requests)
                for each in active:
                    fits[each].step(totals[each.group.members].value)
                trace.append(max(fits[each].trace[-1] for each in active))

    settle(first, lambda each: LatentStep(each, None, first[each].result.weights))
    settle(second, lambda each: LatentStep(each, first[each].result, second[each].result.weights))
    found = {each: Regressions(first[each].result, second[each].result) for each in lending}
    return found, trace, all(fit.settled for fit in [*first.values(), *second.values()])


def _correction(
    session: Session, requests: list[BiasRequest], bias: Array, variance: Array, ratio: float
) -> Correction:
    measurement, roster = (
        requests[0].fitted.measured.measurement,
        requests[0].fitted.measured.group.roster,
    )
    k = measurement.dimension
    draws: list[BiasDraws] = []
    source, steeper = np.full(len(session.sites), -1), np.ones(len(session.sites))
    for request in requests:
        if (regressions := request.fitted.regressions) and request.slopes:
            members, weights = (
                list(request.fitted.measured.group.members),
                regressions.treatment.weights,
            )
            posterior = Sandwich(regressions, request.slopes).posterior(
                symmetric(request.error.covariance)
            )
            # The terms only shift e, which a patient's correction needs roughly.
            direct = request.fitted.measured.direct
            cuts = np.cumsum(
                [triangle_size(k), k + direct, len(weights) - k - direct, OUTCOME_TERMS * k]
            )
            error, treatment, _, outcome, _ = np.split(posterior.draws(DRAWS), cuts, axis=1)
            source[members] = len(draws)
            draws.append(BiasDraws(error, treatment, outcome))
            # Averaging a logistic curve over patients flattens it by about this factor.
            spread = measurement.reliability @ (weights[:k] / TREATMENT_LINK.sd) ** 2
            steeper[members] = np.sqrt(1 + np.pi * spread / 8)
    share = (roster.arms[:, 1] + 0.5) / (roster.rows + 1)
    intercept = np.log(share / (1 - share)) * steeper * TREATMENT_LINK.sd
    sampler = MetropolisSampler.standard() if session.study.model.sampler == "metropolis" else None
    lines = source, intercept, share, bias, variance
    return Correction(measurement, sampler, tuple(draws), *lines, np.array(ratio))
