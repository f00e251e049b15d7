"""The last rounds: each site's profile, the bias from missing covariates, and the scores."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.models.nuisance import TOLERATED_BIAS
from causalrff.common.queries.codes.shift import CODE_SHIFT, CodeShift
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.scoring.omission import (
    OMISSION,
    OmissionRequest,
    OmissionSums,
    incomplete_covariates,
)
from causalrff.common.queries.scoring.profile import PROFILE, Profile
from causalrff.common.queries.scoring.roles import roles
from causalrff.common.queries.scoring.score import (
    SCORE,
    SITE_SCORE,
    ScoreRequest,
    ScoreTotals,
    Scoring,
    SiteScores,
    lacks_flagged,
)
from causalrff.common.queries.survival.curves import CURVES, FOLLOW_UP, CurveSums, SiteFollowUp
from causalrff.common.queries.survival.levels import Baselines
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.across_sites import check_recorded
from causalrff.server.pipeline.allocation import check_covariates
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.levels import Levels
from causalrff.server.pipeline.proxies import Proxies
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class SurvivalScores(Record):
    levels: Levels
    curves: CurveSums
    follow_up: tuple[SiteFollowUp, ...]  # one for each site


@dataclass(frozen=True, eq=False)
class NoiseFacts(Record):
    sampling: Array  # (arms, arms): the means' covariance without the noise
    noise: Array  # and what it adds
    capped: Array  # (): the share of the weight that a cap clearly took
    clipped: Array  # (): the net share of the scores that were clearly clipped
    overlap: Array  # (): how often the propensity would guess the arm wrong, over how often without

    @property
    def overlaps(self) -> bool:
        """The cap takes half of a patient who had no choice, and 0.15 is a c-statistic of 0.98."""
        return bool(self.capped < 0.3 and self.overlap > 0.15)


@dataclass(frozen=True, eq=False)
class Scores(Record):
    scoring: Scoring
    totals: ScoreTotals
    own: tuple[SiteScores, ...]  # one for each site that is `Roles.reporting`, in order
    profiles: tuple[Profile, ...]  # one for each site
    omission: OmissionSums | None
    # (other arms, covariates): what an indicator of missing values would leave, in scored units.
    bias: Array
    confounding: Array  # (covariates,): 1 where that is more than is tolerated
    survival: SurvivalScores | None = None
    noise: NoiseFacts | None = None  # under [privacy]

    def by_site(self) -> dict[int, SiteScores]:
        """Each reporting site's own figures, by its place."""
        places = np.flatnonzero(self.scoring.roles.reporting).tolist()
        return dict(zip(places, self.own, strict=True))


def score(
    session: Session, basis: Basis, fitted: Fit, proxies: Proxies, levels: Levels | None
) -> Scores:
    """Score a `session` on this `basis`, by the `fitted` models, `proxies` and any `levels`."""
    study, roster = session.study, basis.layout.roster
    profiles = session.profiles or tuple(
        session.each(PROFILE, dict.fromkeys(session.everybody, basis))
    )
    check_recorded(study, basis.layout, profiles)
    baselines = levels.baselines if levels else None
    omission, bias, confounding = _omission(session, basis, fitted, proxies, baselines)
    flagged = confounding
    apart = np.array(
        [lacks_flagged(roster, at, each.missing, flagged) for at, each in enumerate(profiles)], int
    )
    if not roles(basis, tuple(np.flatnonzero(apart).tolist())).compared.any():
        # No site has all of them, so there are no complete rows to borrow from.
        flagged, apart = 0 * flagged, 0 * apart
    scoring = Scoring(basis, flagged, apart, baselines, _code_shift(session, fitted, baselines))
    requests = fitted.requests(lambda final: ScoreRequest(scoring, final))
    totals = session.totals(SCORE, requests)[session.everybody].value
    check_covariates(study, basis.layout.inputs, totals.balance.allocation)
    reporting = {site: each for site, each in requests.items() if scoring.roles.reporting[site]}
    own = tuple(session.each(SITE_SCORE, reporting))
    survival = None
    if levels:
        curves = session.totals(CURVES, requests)[session.everybody].value
        follow_up = session.each(FOLLOW_UP, dict.fromkeys(session.everybody, basis))
        survival, totals = SurvivalScores(levels, curves, tuple(follow_up)), _pooled(totals, curves)
    return Scores(scoring, totals, own, profiles, omission, bias, confounding, survival)


def _pooled(totals: ScoreTotals, curves: CurveSums) -> ScoreTotals:
    """With the pooled life table's risks for the sites' crude mean, if they have the same rows."""
    crude, own = curves.crude.last(len(curves.table.rows)), totals.averages.crude[0]
    if not np.all(np.abs(np.split(crude.sums - own.sums, 2)[0]) < 0.5):
        return totals
    return replace(totals, averages=replace(totals.averages, crude=crude[None]))


def _code_shift(session: Session, fitted: Fit, baselines: Baselines | None) -> CodeShift | None:
    """The total, if it shows that codes which were not chosen confound."""
    study = session.study
    if not study.codes or study.treatment.probability is not None or study.is_blind:
        return None
    requests = fitted.requests(lambda final: OmissionRequest(final, baselines))
    shift = session.totals(CODE_SHIFT, requests)[session.everybody].value
    return shift if shift.is_beyond_chance else None


def _omission(
    session: Session, basis: Basis, fitted: Fit, proxies: Proxies, baselines: Baselines | None
) -> tuple[OmissionSums | None, Array, Array]:
    study, incomplete = session.study, incomplete_covariates(basis.layout)
    bias = np.zeros((len(study.arms) - 1, len(study.covariates)))
    flagged = np.zeros(len(study.covariates), np.int64)
    if study.treatment.probability is not None or study.is_blind or not len(incomplete):
        return None, bias, flagged
    requests = fitted.requests(lambda final: OmissionRequest(final, baselines))
    sums = session.totals(OMISSION, requests)[session.everybody].value
    share = sums.lacking / max(sums.rows.sum(), 1)
    covariance = sums.covariance.reshape(len(bias), -1)
    bias[:, incomplete] = share * covariance / np.maximum(sums.complete, 1)
    bias[:, proxies.covariates] = 0  # the latent model takes off what a missing proxy leaves
    tolerated = TOLERATED_BIAS * np.sqrt(np.maximum(np.diag(sums.moments.solve()[1])[1:], 0))
    # Small biases can add up, so the largest are mended until the rest are tolerable together.
    for each, limit in zip(bias, tolerated, strict=True):
        for covariate in np.argsort(-np.abs(each), kind="stable"):
            if max(abs(each[covariate]), abs(each[flagged == 0].sum())) <= limit:
                break
            flagged[covariate] = 1
    return sums, bias, flagged
