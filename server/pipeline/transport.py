"""Carry the effect to the target site: the model's mean there, and a weighted correction to it."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.kernels.inputs import possible_inputs
from causalrff.common.names import quoted
from causalrff.common.queries.scoring.score import Scoring
from causalrff.common.queries.transport.population import (
    LEAST_ROWS,
    POPULATION,
    CommonModel,
    Population,
    PopulationRequest,
)
from causalrff.common.queries.transport.tilt import (
    CORRECTION,
    LARGEST_SD,
    TILT,
    CorrectionRequest,
    CorrectionSums,
    Tilt,
    TiltSums,
)
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session

_MATCHED = 0.02  # in standard deviations: a fifth of the imbalance that is usually tolerated


@dataclass(frozen=True, eq=False)
class Transport(Record):
    population: Population
    tilt: Tilt
    weighted: TiltSums  # under that tilt
    correction: CorrectionSums


def transport(session: Session, census: Census, fitted: Fit, scoring: Scoring) -> Transport:
    """For a `session` with a target, given its `census`, its `fitted` models and its `scoring`."""
    model = fitted.model.with_new_site() if len(session.sites) > 1 else fitted.model
    model = replace(model.of_site(len(model.source) - 1), as_if_known=scoring.flagged)
    # Only the mean is used, and a model must have two draws.
    common = CommonModel(
        replace(model, weights=(replace(model.weights[0], draws=model.weights[0].draws[:3]),))
    )
    classes = np.column_stack(possible_inputs(scoring.basis.layout.levels))
    unseen = classes[(classes[:, 1] >= 0) & ~census.tally.covariates.any(axis=1)]
    population = session.at_target(POPULATION, PopulationRequest(common, unseen))
    if not population.rows:
        raise InputError(
            f"the target site {quoted(str(session.study.target))} has under {LEAST_ROWS} eligible "
            "patients, or under twice its min_cell. Check its data, or widen the eligibility."
        )
    tilt, weighted = _match(session, scoring, population)
    requests = fitted.requests(lambda final: CorrectionRequest(tilt, common, final))
    correction = session.totals(CORRECTION, requests)[session.everybody].value
    return Transport(population, tilt, weighted, correction)


def shortfall(population: Population, weighted: TiltSums) -> Array:
    """(columns,): the `population`'s means less the `weighted` ones, or 0 where it sent none."""
    size = len(weighted.columns)
    means = weighted.columns / max(weighted.weights[0], 1e-300)
    return np.asarray((population.means[:size] - means) * population.sent[:size])


def _match(session: Session, scoring: Scoring, population: Population) -> tuple[Tilt, TiltSums]:
    """The closest match that BFGS finds. Its first step would be exact for normal covariates."""
    tilt = Tilt(scoring, np.zeros(len(Tilt.columns(scoring))))
    free = np.flatnonzero(population.sent[: len(tilt.slopes)])
    covariance = tilt.covariance[np.ix_(free, free)]
    curvature, tried = covariance.copy(), []
    step = before = np.zeros(len(free))
    for _ in range(TILT.max_rounds):
        sums = session.total(TILT, tilt).value
        gap = shortfall(population, sums)[free]
        tried.append((gap @ np.linalg.solve(covariance, gap), tilt, sums))
        if tried[-1][0] < _MATCHED**2:
            break
        if (bend := step @ (before - gap)) > 1e-9:
            along = curvature @ step
            curvature += np.outer(before - gap, before - gap) / bend
            curvature -= np.outer(along, along) / (step @ along)
        step, slopes = np.linalg.solve(curvature, gap), tilt.slopes.copy()
        slopes[free] += step / max(float(step @ covariance @ step) ** 0.5, 1.0)
        slopes /= max(np.sqrt(slopes @ tilt.covariance @ slopes) / LARGEST_SD, 1)
        step, before, tilt = (slopes - tilt.slopes)[free], gap, Tilt(scoring, slopes)
    return min(tried, key=lambda each: each[0])[1:]
