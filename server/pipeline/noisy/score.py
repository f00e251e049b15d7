"""Turn the noisy scores into the sums that every study infers from.

The noise's covariance is added to the scores' summed products, so it reaches every interval.
"""

import math
from dataclasses import replace

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments, bias_covariance
from causalrff.common.models.hazards import rates
from causalrff.common.queries.census import Roster
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.further.score import OutcomeSums
from causalrff.common.queries.noisy.scores import NoisyScoreRequest
from causalrff.common.queries.scoring.averages import COMPARED, LEAST_EVENTS, AverageSums
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.score import (
    SCORE,
    ScoreTotals,
    Scoring,
    SiteScores,
    score_shapes,
    site_score_shapes,
)
from causalrff.common.records import Array, triangle, zeros
from causalrff.server.pipeline.denoise import CLEAR, NoisySession, stands_out
from causalrff.server.pipeline.noisy.curves import survival_scores
from causalrff.server.pipeline.noisy.describe import positive
from causalrff.server.pipeline.noisy.fit import NoisyModels
from causalrff.server.pipeline.noisy.ranges import MadeUpPatients
from causalrff.server.pipeline.score import NoiseFacts, Scores


def score_noisily(session: NoisySession, basis: Basis, fitted: NoisyModels, rows: Array) -> Scores:
    """Score a `session` on this `basis`, by the `fitted` models and made-up `rows`."""
    study, roster, none = (
        session.study,
        basis.layout.roster,
        np.zeros(len(basis.layout.levels), int),
    )
    scoring = Scoring(basis, none, np.zeros(len(study.sites), int))
    made_up, compared = MadeUpPatients(session, basis, fitted, rows), scoring.roles.compared
    seen = _NoisySums(session, made_up.request(), fitted, compared)
    whole = seen.moments("adjusted", compared)
    (means, covariance), weight = whole.solve(), max(whole.sums[0], 1)
    trimmed, noise = seen.total("trimmed", compared)
    capped, clipped = math.sqrt(2) * np.maximum(np.abs(trimmed) - CLEAR * noise, 0) / weight
    # Where the cap took weight, the outcome's model goes uncorrected in both arms.
    left = np.hypot(2 * capped * np.sqrt(fitted.errors[0].sum(1)), clipped * seen.request.reach)
    sums = seen.averages(roster, np.hypot(made_up.bias_bounds(), left))

    totals = zeros(ScoreTotals, score_shapes(study, basis.layout.inputs))
    ends, subgroups = np.cumsum([len(each.averages.rows) for each in totals.subgroups]), []
    for each, end in zip(totals.subgroups, ends, strict=True):
        classes = seen.subgroups(sums[0])[end - len(each.averages.rows) : end]
        subgroups.append(replace(each, averages=classes))
    lost = weight * rates(compared @ roster.missing_outcomes, compared @ roster.arms)
    totals = replace(totals, averages=sums[:1], subgroups=tuple(subgroups), lost=lost)
    blank = zeros(SiteScores, site_score_shapes(study))
    own = tuple(replace(blank, averages=sums[[1 + at]]) for at in session.everybody)
    added, survival = seen.moments("adjusted", compared, sampled=False).solve()[1], None
    facts = NoiseFacts(covariance - added, added, capped, clipped, fitted.overlap)
    if study.outcome.kind.is_timed and not session.outcome:
        steps = (each * seen.request.reach / weight for each in seen.total("steps", compared))
        survival = survival_scores(study, basis.layout.timed, means, facts, *steps)
    return Scores(scoring, totals, own, (), None, 0.0 * none, none, survival, facts)


class _NoisySums:
    """A `session`'s replies to a `request`, by the `fitted` models. Some sites are `compared`."""

    def __init__(
        self,
        session: NoisySession,
        request: NoisyScoreRequest,
        fitted: NoisyModels,
        compared: Array,
    ) -> None:
        self._study, self.request, self._compared = session.study, request, compared
        requests = [replace(request, models=each) for each in fitted.sites]
        self._seen, self._noise = session.noisy(SCORE, requests), session.noise(SCORE, request)

    def total(self, name: str, sites: Array) -> tuple[Array, Array]:
        """The array with this `name`, summed over each set of `sites`, and its noise."""
        factor = math.sqrt(len(self._study.subgroups)) if name.startswith("subgroups") else 1
        found = np.tensordot(sites, getattr(self._seen, name), 1)
        return factor * found, factor * self._noise[name] * np.sqrt(sites.sum(axis=-1))

    def moments(self, name: str, sites: Array, sampled: bool = True) -> ScoreMoments:
        """As `total`, for a `name` and `sites`. Unless `sampled`, only the noise's covariance."""
        (sums, noise), products = self.total(name, sites), self.total(f"{name}_products", sites)[0]
        back = np.linalg.inv(self.request.scales[int(name == "crude")])
        products = sampled * positive(products) + np.multiply.outer(noise**2, np.eye(len(back)))
        return ScoreMoments(sums @ back, triangle(back.T @ products @ back))

    def averages(self, roster: Roster, bias: Array) -> AverageSums:
        """For everybody in a `roster` and then for each site, where the effect has this `bias`."""
        arms, centres = len(self._study.arms), self.request.centres
        scored = np.vstack([np.ones(len(bias)), np.eye(len(bias))])
        sets = np.stack([scored, scored * self._compared], axis=1)
        adjusted, crude = self.moments("adjusted", sets[:, COMPARED]), self.moments("crude", scored)
        # The crude means are kept, but over the census's counts, so that a report has only those.
        crude = crude.scaled(np.tile(scored @ roster.recorded / crude.sums[:, :arms], 2))
        counts, values = (each.sum(axis=1) for each in np.split(crude.sums, 2, axis=1))
        weight = self.moments("adjusted", scored).sums[:, :1]
        effects = self.request.spread * self.total("model", scored)[0]
        visible = self._has_weight("adjusted", scored) | np.append(True, ~self._compared)
        return AverageSums(
            crude=crude,
            adjusted=adjusted[:, None],
            bias=np.outer(scored @ (adjusted.sums[1:, 0] * bias / 2), np.ones(arms))[:, None],
            model=np.hstack([weight, effects + weight * (centres[1:] - centres[0])]),
            squares=values if self._study.outcome.kind.is_risk else counts,  # a variance of 1
            rows=sets @ roster.arms * visible[:, None, None],
            units=sets @ roster.recorded,
            events=sets @ np.full((len(bias), 2 * (arms - 1)), LEAST_EVENTS),
        )

    def subgroups(self, whole: AverageSums) -> AverageSums:
        """Each class has its own scores, and its share of all else in the `whole`."""
        found = self.moments("subgroups", self._compared)
        shares = found.sums[:, 0] * self._has_weight("subgroups", self._compared)
        shares /= max(whole.adjusted.sums[0, 0], 1)
        rest = {name: np.multiply.outer(shares, each) for name, each in whole.arrays().items()}
        rest["events"][:] = LEAST_EVENTS
        return replace(whole.from_arrays(rest), adjusted=found[:, None])

    def _has_weight(self, name: str, sites: Array) -> Array:
        (sums, noise), arms = self.total(name, sites), len(self._study.arms)
        weights = sums[:, :arms] / self.request.scales[0, 0, 0]
        doubt = noise / self.request.scales[0, 0, 0] / math.sqrt(arms)
        return np.asarray(stands_out(weights.mean(axis=1), doubt) & np.all(weights > 0, axis=1))


def secondary_sums(scores: Scores) -> OutcomeSums:
    """A secondary outcome's `scores` in its own units, with their allowance for bias."""
    sums, bias = scores.totals.averages[0], scores.totals.averages.bias[0, 0]
    unit = np.repeat([1, outcome_units(scores.scoring.basis.layout)[1]], len(bias))
    allowed = triangle(bias_covariance(np.concatenate([0 * bias, -bias[:1], bias[1:]])))
    counts = sums.rows[COMPARED], sums.units[COMPARED], sums.events[COMPARED]
    moments = ScoreMoments(sums.adjusted.sums[0], sums.adjusted.products[0] + allowed).scaled(unit)
    return OutcomeSums(moments, scores.scoring.roles.compared.sum(), *counts)
