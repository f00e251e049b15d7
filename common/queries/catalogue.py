"""The closed list of what a site can be asked."""

import math
from dataclasses import fields
from typing import Any

from causalrff.common.models.nuisance import nuisance_models
from causalrff.common.privacy.budget import outcome_plan, shares
from causalrff.common.privacy.cells import ROWS_PER_WEIGHT
from causalrff.common.queries.base import AnyQuery, Unasked
from causalrff.common.queries.blind import BLIND_QUERIES, FURTHER_QUERIES, UNBLIND, blind
from causalrff.common.queries.cells import CELLS, VOTE
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.codes import CHOOSING
from causalrff.common.queries.codes.balance import CODE_BALANCE
from causalrff.common.queries.codes.shift import CODE_SHIFT
from causalrff.common.queries.codes.vocabulary import CODE_CENSUS, CODE_NAMES
from causalrff.common.queries.describe import DESCRIBE
from causalrff.common.queries.feasibility import FEASIBILITY, attrition_shapes
from causalrff.common.queries.fit import FIT
from causalrff.common.queries.further.analyses import ANALYSES
from causalrff.common.queries.keep import KEEP
from causalrff.common.queries.latent.proxies import PROXIES, PROXY_ERROR
from causalrff.common.queries.latent.regress import LATENT_SLOPES, LATENT_STEP
from causalrff.common.queries.latent.score import LATENT_BIAS, LATENT_OWN_BIAS
from causalrff.common.queries.lending import LEAST_ROWS_TO_LEND_ALONE
from causalrff.common.queries.noisy import counts
from causalrff.common.queries.noisy.base import NoisyQuery
from causalrff.common.queries.noisy.models import NoisyFit, NoisyPursue
from causalrff.common.queries.noisy.scores import NoisyScore
from causalrff.common.queries.nominate import NOMINATE
from causalrff.common.queries.pursue import PURSUE
from causalrff.common.queries.ranks import RANKS
from causalrff.common.queries.scoring.omission import OMISSION
from causalrff.common.queries.scoring.profile import PROFILE, profile_shapes
from causalrff.common.queries.scoring.score import SCORE, SITE_SCORE, site_score_shapes
from causalrff.common.queries.scoring.strength import STRENGTH
from causalrff.common.queries.signature import MOST_SIGNATURE, ROWS_PER_DIRECTION, SIGNATURE
from causalrff.common.queries.survival.curves import CURVES, FOLLOW_UP, follow_up_shapes
from causalrff.common.queries.survival.intervals import MERGE
from causalrff.common.queries.survival.levels import LEVELS
from causalrff.common.queries.survival.life_table import LIFE_TABLE, TIMES
from causalrff.common.queries.tally import TALLY
from causalrff.common.queries.targeting.ranking import RANKING
from causalrff.common.queries.targeting.rule import RULE, SPLITS
from causalrff.common.queries.transport.population import POPULATION
from causalrff.common.queries.transport.tilt import CORRECTION, TILT
from causalrff.common.queries.tune import TUNE
from causalrff.common.study.blind import blind_study
from causalrff.common.study.plan import Study
from causalrff.common.study.with_codes import coded_study

_NOISY: list[type[NoisyQuery[Any, Any]]] = [counts.NoisyCensus, counts.NoisyTally]
_NOISY += [counts.NoisyLifeTable, counts.NoisyRanks, counts.NoisyDescribe]
_NOISY += [NoisyFit, NoisyPursue, NoisyScore, counts.NoisyProxies]


def queries_for(study: Study) -> dict[str, AnyQuery]:
    """Those that the `study` allows, by name, in the order of their first use."""
    timed = study.outcome.kind.is_timed
    allowed: list[AnyQuery] = [FEASIBILITY, CENSUS, TALLY]
    allowed += [TIMES, LIFE_TABLE, MERGE] if timed else []
    allowed += [RANKS, CELLS, VOTE, DESCRIBE, TUNE, PURSUE, SIGNATURE, FIT, NOMINATE, KEEP]
    allowed += [LEVELS, PROFILE] if timed else [PROFILE]
    allowed += [OMISSION] * (study.treatment.probability is None) + [SCORE, SITE_SCORE]
    allowed += [CURVES, FOLLOW_UP] * timed
    allowed += FURTHER_QUERIES * bool(study.further)
    allowed += [STRENGTH] * bool(study.benchmarks) + [ANALYSES] * bool(study.analyses)
    allowed += [RANKING, SPLITS, RULE] if study.outcome.better else []
    allowed += [POPULATION, TILT, CORRECTION] if study.target else []
    if study.confounding == "latent":
        allowed += [PROXIES, PROXY_ERROR, LATENT_STEP, LATENT_SLOPES, LATENT_BIAS, LATENT_OWN_BIAS]
    about_codes = [*CHOOSING, CODE_BALANCE]
    unused = [CODE_NAMES] * bool(study.codes.vocabulary) if study.codes else about_codes
    allowed[1:1] = [] if study.blinded else [q for q in CHOOSING if q not in unused]
    if study.codes:
        allowed += [CODE_SHIFT] * (study.treatment.probability is None) + [CODE_BALANCE]
    if study.blinded:
        needless = [] if study.negative_controls else list(map(blind, FURTHER_QUERIES))
        needless += map(blind, unused)
        allowed[1:1] = [*(q for q in BLIND_QUERIES.values() if q not in needless), UNBLIND]
        allowed.remove(PROFILE)  # it has no outcome, so the blind one serves both steps
    return {query.name: query for query in (noisy_queries(study) if study.privacy else allowed)}


def noisy_query(plain: AnyQuery, outcome: int = 0) -> NoisyQuery[Any, Any]:
    """What a `plain` query becomes under [privacy], for the plan's own `outcome` or another."""
    return next(kind for kind in _NOISY if kind.plain is plain)(outcome)


def noisy_queries(study: Study) -> list[NoisyQuery[Any, Any]]:
    """Those that a private `study`'s budget pays for."""
    return [
        kind(outcome)
        for outcome in range(1 + len(study.secondary))
        for kind in _NOISY
        if kind.plain.name in shares(outcome_plan(study, outcome))
    ]


def queries_at(study: Study, site: str) -> dict[str, AnyQuery]:
    """Those of the `study` that this `site` answers. A target has just one, which is its own."""
    return {
        name: query
        for name, query in queries_for(study).items()
        if (query is POPULATION) == (site == study.target)
    }


def own_figures(study: Study, rows: int) -> int:
    """The most numbers that are the own of a site with so many `rows`, in a `study` with others.

    Nominations and codes' names are not counted, since they carry no sum. The study has no
    [privacy].
    """
    if study.codes:
        study = coded_study(study, list(map(str, range(study.codes.most))))
    replies = [
        *[CODE_CENSUS.reply_shapes(study, Unasked())] * bool(study.codes),
        CENSUS.reply_shapes(study, Unasked()),
        profile_shapes(study),
        site_score_shapes(study),
    ]
    replies += [follow_up_shapes(study)] * study.outcome.kind.is_timed
    short = min(rows // ROWS_PER_DIRECTION, MOST_SIGNATURE)
    directions = short * len(nuisance_models(study, outcomes_missing=True))
    if rows < LEAST_ROWS_TO_LEND_ALONE:
        directions += rows // ROWS_PER_WEIGHT - short
    figures = sum(math.prod(shape) for each in replies for shape in each.values())
    figures += sum(map(math.prod, attrition_shapes(study).values()))
    figures += len(fields(LATENT_OWN_BIAS.reply)) * (study.confounding == "latent")
    if study.blinded:
        first = blind_study(study)
        again = CENSUS.reply_shapes(first, Unasked()), site_score_shapes(first)
        figures += sum(math.prod(shape) for each in again for shape in each.values())
        directions += short * (len(study.arms) - 1) * (study.treatment.probability is None)
    # A signature has a mean and a variance in each direction.
    return 2 * directions + figures
