"""The latent stage: find the proxies, and the bias that adjusting for them still leaves."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from causalrff.common.models.fitted import DRAWS
from causalrff.common.models.latent.bias import OUTCOME_TERMS, TREATMENT_LINK, MetropolisSampler
from causalrff.common.models.latent.factors import MOST_DIMENSIONS
from causalrff.common.models.latent.measurement import Measurement
from causalrff.common.models.latent.regression import (
    MOST_NEWTON_STEPS,
    NewtonFit,
    Regressions,
    Sandwich,
)
from causalrff.common.models.latent.screening import ColumnMoments, screen
from causalrff.common.models.latent.stored import BiasDraws, Correction
from causalrff.common.queries.group import PeerGroup
from causalrff.common.queries.latent.proxies import (
    PROXIES,
    PROXY_ERROR,
    MeasuredGroup,
    MeasurementError,
    ProxyColumns,
)
from causalrff.common.queries.latent.regress import (
    LATENT_SLOPES,
    LATENT_STEP,
    GroupRegressions,
    LatentStep,
)
from causalrff.common.queries.latent.score import LATENT_BIAS, LATENT_OWN_BIAS, BiasRequest
from causalrff.common.queries.scoring.score import Scoring
from causalrff.common.records import Array, Record, RecordT, symmetric, triangle_size
from causalrff.server.pipeline.fit import Fit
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


@dataclass(frozen=True, eq=False)
class LatentFit(Record):
    found: HiddenBias | None  # none if there are not three proxies


def fit_latent(session: Session, fitted: Fit, scoring: Scoring) -> LatentFit:
    """The `session`'s latent model, for the measured models so `fitted` and their `scoring`."""
    groups, everybody = [final.group for final in fitted.finals], session.everybody
    if not (measured := _measure(session, groups)):
        return LatentFit(None)
    roster = groups[0].roster
    error = session.totals(PROXY_ERROR, _by_site(groups, measured))[everybody].value
    error = MeasurementError(error.covariance / roster.rows.sum())
    lending = [each for each in measured if each.lends]
    regressions, trace, converged = _regress(session, lending)
    settled = [GroupRegressions(each, scoring, regressions.get(each)) for each in measured]
    asked = _by_site(groups, settled)
    slopes = session.totals(LATENT_SLOPES, {at: r for at, r in asked.items() if r.regressions})
    requests = [
        BiasRequest(
            final, each, slopes[final.group.members].value if each.regressions else None, error
        )
        for final, each in zip(fitted.finals, settled, strict=True)
    ]
    asked_bias = _by_site(groups, requests)
    sums = session.totals(LATENT_BIAS, asked_bias)[everybody].value
    reported = scoring.roles.reporting & scoring.roles.compared
    own = session.each(LATENT_OWN_BIAS, {at: r for at, r in asked_bias.items() if reported[at]})

    sd, rows = float(fitted.model.sd), max(int(roster.rows @ scoring.roles.compared), 1)
    from_error = sums.by_error @ symmetric(error.covariance) @ sums.by_error
    bias, added = sums.bias * sd / rows, (sums.added + from_error) * (sd / rows) ** 2
    # A site that keeps its own figures has the study's, and may differ from it by as much again.
    site_bias, site_added = np.full((len(everybody), 2), [bias, max(added, 0) + bias**2]).T.copy()
    site_bias[reported] = [each.bias * sd for each in own]
    site_added[reported] = [each.added * sd**2 for each in own]
    ratio = max((sums.added + from_error) / max(sums.modelled + from_error, 1e-12), 1)
    correction = _correction(session, requests, site_bias, np.maximum(site_added, 0), ratio)
    figures = bias, added, site_added, sums.accepted / rows
    return LatentFit(
        HiddenBias(correction, *figures, np.array(trace, float), np.array(int(converged)))
    )


def _by_site(groups: Iterable[PeerGroup], requests: Iterable[RecordT]) -> dict[int, RecordT]:
    pairs = zip(groups, requests, strict=True)
    return {site: request for group, request in pairs for site in group.members}


def _measure(session: Session, groups: list[PeerGroup]) -> list[MeasuredGroup]:
    """Each group with the study's measurement model, or none if there are not three proxies."""
    study, chosen = session.study, ProxyColumns(session.study, groups[0])
    if len(np.unique(chosen.covariate[chosen.scored])) < 3 or not chosen.most_dimensions:
        return []
    total = session.totals(PROXIES, _by_site(groups, groups))[session.everybody].value
    marks, both = np.union1d(-1, chosen.gaps), symmetric(total.counts)

    def counts(gaps: Array) -> Array:
        return np.asarray(both[np.ix_(*[np.searchsorted(marks, gaps)] * 2)])

    # Each site's mean has used up one row.
    kept = max(1 - len(session.sites) / max(both[0, 0], 1), 0.01)
    moments = ColumnMoments(
        symmetric(total.products),
        counts(chosen.gaps) * kept,
        both[0, 0] * kept,
        chosen.covariate,
        chosen.scored,
    )
    most = min(study.model.latent_dim or MOST_DIMENSIONS, chosen.most_dimensions)
    if not (found := screen(moments, study.model.latent_dim, most)):
        return []
    # A proxy's mark of a missing value stands among the direct columns.
    marks_only = np.isin(chosen.columns, chosen.gap_of)
    gaps = chosen.gap_of[found.proxies]
    measurement = Measurement(
        columns=chosen.columns,
        column_gaps=chosen.gaps,
        means=total.sums / np.maximum(np.diag(counts(chosen.gaps)), 1),
        weights=found.weights,
        proxies=found.proxies,
        gaps=gaps,
        loadings=found.factors.loadings,
        noise=found.factors.noise,
        direct=np.flatnonzero(~np.isin(chosen.covariate, found.proxies) | marks_only),
    )
    return [MeasuredGroup(group, measurement, counts(gaps)) for group in groups]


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
                requests = _by_site([each.group for each in active], map(ask, active))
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
    measurement, roster = requests[0].fitted.measured.measurement, requests[0].final.group.roster
    k = measurement.dimension
    draws: list[BiasDraws] = []
    source, steeper = np.full(len(session.sites), -1), np.ones(len(session.sites))
    for request in requests:
        if (regressions := request.fitted.regressions) and request.slopes:
            members, weights = list(request.final.group.members), regressions.treatment.weights
            posterior = Sandwich(regressions, request.slopes).posterior(
                symmetric(request.error.covariance)
            )
            cuts = np.cumsum([triangle_size(k), len(weights), OUTCOME_TERMS * k])
            source[members] = len(draws)
            draws.append(BiasDraws(*np.split(posterior.draws(DRAWS), cuts, axis=1)[:3]))
            # Averaging a logistic curve over patients flattens it by about this factor.
            spread = measurement.reliability @ (weights[:k] / TREATMENT_LINK.sd) ** 2
            steeper[members] = np.sqrt(1 + np.pi * spread / 8)
    share = (roster.arms[:, 1] + 0.5) / (roster.rows + 1)
    intercept = np.log(share / (1 - share)) * steeper * TREATMENT_LINK.sd
    sampler = MetropolisSampler.standard() if session.study.model.sampler == "metropolis" else None
    lines = source, intercept, share, bias, variance
    return Correction(measurement, sampler, tuple(draws), *lines, np.array(ratio))
