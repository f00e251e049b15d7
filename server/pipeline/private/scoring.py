"""The last round: choose the range of each score, and ask for the sums."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.private.features import EFFECT_GAIN
from causalrff.common.queries.private.scores import SCORE, PrivateScoreRequest, Ranges, ScoreSums
from causalrff.common.records import Record
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.private.census import NoisyCensus
from causalrff.server.pipeline.private.fit import PrivateFit
from causalrff.server.pipeline.private.replies import ask_each
from causalrff.server.pipeline.session import Session

LARGEST_WEIGHT = 50.0  # as in a plain run


@dataclass(frozen=True, eq=False)
class PrivateScores(Record):
    ranges: Ranges
    sums: ScoreSums  # with the sites as the first axis


def score(session: Session, census: NoisyCensus, fit: PrivateFit) -> PrivateScores:
    ranges = _ranges(session.study, census, fit)
    requests = [
        PrivateScoreRequest(m.basis, m.outcome, m.propensity, m.share, ranges) for m in fit.models()
    ]
    return PrivateScores(ranges, ask_each(session, SCORE, requests))


def score_variance(study: Study, census: NoisyCensus, fit: PrivateFit) -> float:
    """Of one patient's score, were the treatment random. Confounding only adds to it."""
    share = float(census.scaling.treated_share)
    return float(fit.misfit**2 / (1 - share) / (share if study.estimand == "ate" else 1))


def _ranges(study: Study, census: NoisyCensus, fit: PrivateFit) -> Ranges:
    """A wider range costs noise and a narrower one bias, so it widens as the noise falls."""
    scaling, outcome, rows = census.scaling, study.outcome, census.rows
    share, mean, sd = map(float, (scaling.treated_share, scaling.outcome_mean, scaling.outcome_sd))
    effects = fit.slope * EFFECT_GAIN * fit.outcome[:, 1] * np.sqrt(fit.squares)
    centre = np.average(effects[:, 0], weights=rows)
    effects[:, 0] -= centre
    spread = math.sqrt(np.average(np.sum(effects**2, axis=1), weights=rows))

    weight = (1 / min(share, 1 - share)) if study.estimand == "ate" else max(1, share / (1 - share))
    observed = study.treatment.probability is None
    if outcome.min is None or outcome.max is None:
        low, high, residual, margin = 0.0, 1.0, 1.0, 1.0 + observed
        spread += abs(centre) / 2  # a logistic curve's slope varies, and its effect with it
    else:
        low, high, residual, margin = (
            outcome.min,
            outcome.max,
            census.residual_reach(float(fit.misfit)),
            1.5,
        )
    least = margin * weight * residual + 2 * spread
    most = max(weight, LARGEST_WEIGHT * observed) * (high - low) + 2 * spread
    counted = share if study.estimand == "att" else 1
    scatter = math.sqrt(counted * (score_variance(study, census, fit) + spread**2) * rows.mean())
    even = scatter / SCORE.noise(study)["effect"]  # the reach at which noise equals sampling error
    widening = max(0.8 * even / least, 1) ** 0.6
    reach = min(least * widening, most)
    return Ranges(
        effect=np.array([centre, reach]),
        control=np.array([mean - share * centre, reach + min(2 * sd, (high - low) / 2)]),
        model=np.array([centre, min(3 * widening * spread + 0.01 * sd, 2 * (high - low))]),
        outcome=np.array(
            [mean, min(max(mean - low, high - mean), 2 * widening * residual + 3 * sd)]
        ),
        residual=np.array(residual),
    )
