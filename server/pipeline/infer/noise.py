"""What a private study's reader is told beyond its effects: its budget, warnings and gaps."""

import math
from collections.abc import Iterator

import numpy as np

from causalrff.common.kernels.inputs import MISSING, level_counts, possible_inputs
from causalrff.common.names import listed
from causalrff.common.privacy.budget import split
from causalrff.common.queries.scoring.averages import LEAST_EVENTS
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.tally import TALLY
from causalrff.common.results import Absence, Caution, LatentFacts, PrivacySpent, Results
from causalrff.common.results.diagnostics import MUCH_LOST
from causalrff.common.results.estimates import DROWNED, Subgroup
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.denoise import NoisySession, stands_out
from causalrff.server.pipeline.infer.findings import effect_tables
from causalrff.server.pipeline.infer.latent import weak_proxies
from causalrff.server.pipeline.infer.manifest import manifest
from causalrff.server.pipeline.infer.missing import lost_outcome_warnings
from causalrff.server.pipeline.infer.result_warnings import gravest_first, result_warnings
from causalrff.server.pipeline.infer.sharing import transfer
from causalrff.server.pipeline.infer.survival import survival_warnings
from causalrff.server.pipeline.latent import HiddenBias
from causalrff.server.pipeline.noisy.fit import NoisyModels
from causalrff.server.pipeline.score import Scores

_NOISY = 3.0  # a standard error, over what it would be without noise: nine times the patients
_MOST_CAPPED = 0.1  # of the weight: a fifth of the patients could have had only one arm
_ABSENT = Absence(
    what="The baseline table, exclusions, missing covariates, balance, overlap, effect modifiers, "
    "and any other estimand or crude curves",
    why="Their many sums would take the privacy budget that the effects need.",
)
_WARNINGS = {
    "mostly_noise": "The interval is about {times:.0f} times as wide as sampling alone would make "
    "it. A larger epsilon, or fewer and larger sites, would narrow it.",
    "events_below_noise": "So few patients have the event, or lack it, that beside the noise there "
    "may be none. Any effect may be noise alone. Check [outcome], or use a larger epsilon.",
    "one_arm_site": "An arm, or its outcomes, cannot be seen at {names}. Those patients help to "
    "fit the model, but are left out of the adjusted averages.",
    "site_below_noise": "The noise hides {names}. Such a site counts in the averages, and adds as "
    "much noise as a large one. If it should be large, its steward should run `site check`.",
    "confounder_missing": "Many patients lack {names}. They are compared without it, which leaves "
    "a bias if it guided their treatment.",
    "no_overlap": "Almost no patients are alike in every arm, so no doubly robust estimate is "
    "given. Check that no covariate records or decides the treatment.",
    "poor_overlap": "Many patients had little chance of an arm, and privacy caps the weight of "
    "those like them. Their effect rests on the model, and the interval may be too narrow.",
    "heavy_tails": "Privacy clipped some far-off outcomes, mostly on one side. The interval is "
    "wider for it, but may still miss. Consider the outcome's logarithm, or closer bounds.",
}


def noisy_findings(
    session: NoisySession,
    census: Census,
    fitted: NoisyModels,
    scores: Scores,
    latent: HiddenBias | None,
    arm: int,
) -> Results:
    """An `arm`'s, from a `session`'s `census`, `fitted` models, `scores` and any `latent` bias."""
    study, facts, unit = session.study, scores.noise, outcome_units(scores.scoring.basis.layout)[1]
    assert study.privacy and facts
    shared = transfer(study.sites, np.zeros(len(study.sites), int), fitted.correlation[None], 0.0)
    results = effect_tables(study, manifest(session), census, shared, scores, latent, arm)[0]
    subgroups = [_adjusted(each, study.estimand) for each in results.subgroups or () if each.level]
    results = results.model_copy(update={"subgroups": subgroups})
    signs = np.subtract(*np.eye(len(study.arms))[[arm, 0]]) * unit
    sampling, noise = (math.sqrt(max(signs @ c @ signs, 0)) for c in (facts.sampling, facts.noise))
    warnings = list(_warnings(session, census, scores, results, sampling))
    if latent:
        found = latent.correction.measurement
        names, shown = np.array(list(study.covariates))[found.proxies], found.reliability.tolist()
        hidden = LatentFacts(dimension=found.dimension, proxies=names.tolist(), reliability=shown)
        results = results.model_copy(update={"latent": hidden})
        warnings += weak_proxies(study, found)
    warnings += *result_warnings(results, {}), *lost_outcome_warnings(results)
    warnings += survival_warnings(results)
    spent = PrivacySpent(
        **dict(study.privacy),
        split=split(study),
        noise_std_error=None if latent else noise,
        sampling_std_error=None if latent else sampling,
        count_noise=session.count_noise * math.sqrt(len(study.arms)),
    )
    warnings = gravest_first(warnings)
    changes = {"privacy": spent, "warnings": warnings, "absent": [_ABSENT]}
    return results.model_copy(update=changes)


def _adjusted(group: Subgroup, estimand: str) -> Subgroup:
    """Only its scores were sent. Its size is their summed weight, if everybody's is 1."""
    size = {"rows": group.rows if estimand == "ate" else None}
    kept = {"effects": {"doubly_robust": group.effects["doubly_robust"].model_copy(update=size)}}
    return group.model_copy(update={**kept, **size, "treated": None, "contrasts": {}})


def _warnings(
    session: NoisySession, census: Census, scores: Scores, results: Results, sampling: float
) -> Iterator[Caution]:
    study, roster, tally, facts = session.study, census.roster, census.tally, scores.noise
    assert facts
    times = (results.effects[results.primary].std_error or 0) / (sampling or math.inf)
    doubt = {k: sd * math.sqrt(roster.arms.size) for k, sd in session.noise(TALLY, roster).items()}
    events = stands_out(tally.outcome[:2].sum(axis=1) - LEAST_EVENTS, doubt["outcome"]).all()
    gaps = tally.covariates[possible_inputs(level_counts(study))[1] == MISSING].sum(axis=1)
    lacking = (gaps > MUCH_LOST * roster.rows.sum()) & (study.treatment.probability is None)
    lacking &= stands_out(gaps, doubt["covariates"] * math.sqrt(len(gaps)))
    found = {
        "mostly_noise": times > _NOISY,
        "events_below_noise": study.outcome.kind.is_risk and not events,
        "one_arm_site": np.array(study.sites)[~scores.scoring.roles.compared].tolist(),
        "site_below_noise": [
            s for s, e in results.site_effects.items() if e["crude"].note == DROWNED
        ],
        "confounder_missing": np.array(list(study.covariates))[lacking].tolist(),
        "no_overlap": not facts.overlaps,
        "poor_overlap": facts.overlaps and facts.capped > _MOST_CAPPED,
        "heavy_tails": facts.clipped > 0,
    }
    for code in filter(found.get, found):
        names = listed(each, 5) if isinstance(each := found[code], list) else ""
        yield Caution(code=code, message=_WARNINGS[code].format(names=names, times=times))
