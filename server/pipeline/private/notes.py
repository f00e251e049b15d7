"""What a private run's reader is told: the budget's use, what is absent, and the warnings."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.names import listed
from causalrff.common.privacy.budget import shares
from causalrff.common.queries.private.census import TALLY
from causalrff.common.queries.scoring.averages import LEAST_EVENTS
from causalrff.common.results import Absence, Caution, Results
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.private.averages import Average
from causalrff.server.pipeline.private.census import CLEAR, NoisyCensus
from causalrff.server.pipeline.private.latent import LatentFit

NOISY = 3.0  # the standard error, in multiples of what it would be without noise
MOST_CAPPED = 0.1
MOST_GAPS = 0.5

_PURPOSES = {
    "count": "Counts and scales",
    "tally": "Counts and scales",
    "locate": "Counts and scales",
    "gauge": "Counts and scales",
    "correlate": "Cross-products",
    "curvature": "Cross-products",
    "descend": "Gradients",
    "bend": "The search for curvature",
    "scan": "The search for curvature",
    "score": "Average effects",
}

ABSENT = [
    Absence(
        what="Counts of excluded patients and of missing values",
        why="They are small counts, which the noise would hide.",
    ),
    Absence(
        what="The baseline table, balance and overlap",
        why="Their many cells would take the budget that the effects need.",
    ),
    Absence(
        what="The test of patient-level effects, and the curves of effect modifiers",
        why="They need held-out fits and exact ranges, which would each cost more budget.",
    ),
    Absence(
        what="The estimand that the plan did not choose, and the estimates leaving out each site",
        why="The first needs scores of its own, and the second would mostly show the noise.",
    ),
    Absence(what="Convergence", why="A private fit runs a fixed number of rounds."),
]


def split(study: Study) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, arrays in shares(study).items():
        found[_PURPOSES[name]] = found.get(_PURPOSES[name], 0) + sum(arrays.values())
    return found


def warnings(
    results: Results, census: NoisyCensus, overall: Average, latent: LatentFit | None
) -> Iterator[Caution]:
    yield from _precision(results)
    yield from _events(results.study, census)
    yield from _sites(results, census)
    yield from _allocation(results)
    yield from _pooling(results)
    lost, clipped = overall.trimmed() if overall.is_visible else (0, 0)
    if overall.lacks_overlap:
        yield Caution(
            code="no_overlap",
            message="Almost no patients are alike in both arms, so no doubly robust estimate is "
            "given. Check that no covariate records or decides the treatment.",
        )
    elif lost > MOST_CAPPED:
        yield Caution(
            code="poor_overlap",
            message="Many patients had little chance of one of the arms, and privacy caps the "
            "weight of those like them. Their effect rests on the model more than on the data, "
            "and the interval may be too narrow. Consider narrower eligibility.",
        )
    if clipped > 1e-4:
        yield Caution(
            code="heavy_tails",
            message="Some outcomes were so far from the rest that privacy clipped them, mostly on "
            "one side. The interval is wider for it, but may still miss. Consider the outcome's "
            "logarithm, or closer bounds.",
        )
    if latent and not latent.is_supported:
        yield Caution(
            code="weak_proxies",
            message="The proxies agree with one another too little, beside the noise, to show a "
            "hidden confounder, so there is no latent estimate. The doubly robust estimate and "
            "the patients' effects assume that every confounder is measured.",
        )


def _precision(results: Results) -> Iterator[Caution]:
    assert results.privacy
    error, plain = results.effects[results.primary].std_error, results.privacy.sampling_std_error
    if error and plain and error > NOISY * plain:
        yield Caution(
            code="mostly_noise",
            message=f"Privacy makes the interval about {error / plain:.0f} times as wide as it "
            "would be. A larger epsilon, or fewer and larger sites, would narrow it.",
        )


def _allocation(results: Results) -> Iterator[Caution]:
    """The counts are noisy, so a contradiction is a warning and does not stop the run."""
    stated, total = results.study.treatment.probability, results.total
    if not isinstance(stated, float) or not total.rows or total.treated is None:
        return
    noise = (results.privacy and results.privacy.count_noise) or 0
    variance = total.rows * stated * (1 - stated) + len(results.sites) * noise**2
    if abs(total.treated - stated * total.rows) > 4 * variance**0.5:
        yield Caution(
            code="allocation_mismatch",
            message=f"The plan gives each patient a {stated:.0%} chance of treatment, but "
            f"{total.treated / total.rows:.0%} were treated, which chance does not explain. The "
            "interval is wrong if that figure is. Correct `probability`, or remove it.",
        )


def _pooling(results: Results) -> Iterator[Caution]:
    study = results.study
    observed = study.treatment.probability is None
    if study.model.transfer == "pooled" and len(results.sites) > 1 and observed:
        yield Caution(
            code="sites_pooled",
            message='With transfer = "pooled", nothing adjusts for differences between sites, and '
            "no check here would show them. If the sites differ both in how often they treat and "
            'in their outcomes, the estimate is biased. The default, "learned", adjusts for that.',
        )


def _events(study: Study, census: NoisyCensus) -> Iterator[Caution]:
    if study.outcome.type != "binary":
        return
    rate = float(census.scaling.outcome_mean)
    noise = TALLY.radius(study) * len(census.counts) ** 0.5 * TALLY.noise(study)["indicators"]
    if min(rate, 1 - rate) * census.counts.sum() < CLEAR * noise + LEAST_EVENTS:
        yield Caution(
            code="events_below_noise",
            message=f"So few patients {'have' if rate < 0.5 else 'are without'} the event that, "
            "beside the noise, there may be none. The risks, their ratios and any effect may be "
            "noise alone. Check [outcome] in the study file, or use more patients or a larger "
            "epsilon.",
        )


def _sites(results: Results, census: NoisyCensus) -> Iterator[Caution]:
    names = np.array(list(results.sites))
    if lone := names[~census.two_armed].tolist():
        yield Caution(
            code="one_arm_site",
            message=f"Only one arm can be seen at {listed(lone, 5)}. Those patients help to fit "
            "the model, but are left out of the adjusted averages, and their predicted effects "
            "are borrowed from other sites.",
        )
    noise = 2**0.5 * float(census.count_noise)
    if hidden := names[census.counts.sum(axis=1) < CLEAR * noise + 0.5].tolist():
        yield Caution(
            code="site_below_noise",
            message=f"The noise on a site's size is about {noise:,.0f} patients, which hides "
            f"{listed(hidden, 5)}. Such a site counts in the averages, and adds as much noise as "
            "a large one. If it should be large, its steward should run `causalrff site check`.",
        )
    covariates = np.array(list(results.study.covariates))
    if sparse := covariates[census.gaps > MOST_GAPS].tolist():
        yield Caution(
            code="mostly_missing",
            message=f"Most patients lack {listed(sparse, 5)}, so it can adjust for little.",
        )
