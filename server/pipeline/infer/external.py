"""External controls: whether sites of one arm agree, and what it would cost if they do not."""

import math

import numpy as np
from scipy.special import chdtrc

from causalrff.common.estimands.meta_analysis import cochran, excess_variance
from causalrff.common.estimands.scores import primary_place
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.score import SiteScores
from causalrff.common.records import Array, symmetric
from causalrff.common.results.external import ExternalControls
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.contrasts import LEAST_ARM, Uncertain
from causalrff.server.pipeline.score import Scores


def external_controls(study: Study, scores: Scores, effect: Uncertain | None) -> ExternalControls:
    """For a `study` that compares sites, from its `scores` and its primary `effect`."""
    layout, own = scores.scoring.basis.layout, scores.by_site()
    sites, arm_of = np.array(study.sites, object), layout.roster.arms.argmax(axis=1)
    found = ExternalControls(
        control_sites=sites[arm_of == 0].tolist(), treated_sites=sites[arm_of == 1].tolist()
    )
    own = {at: each for at, each in own.items() if each.averages.units.max() >= LEAST_ARM}
    by_arm = [
        np.array([_residual(study, each) for at, each in own.items() if arm_of[at] == arm]).T
        for arm in range(len(study.arms))
    ]
    by_arm = [each for each in by_arm if each.shape[-1] > 1 and each[1].all()]
    if not (by_arm and effect):
        return found
    freedom = sum(each.shape[1] - 1 for each in by_arm)
    p_value = float(chdtrc(freedom, sum(cochran(*each)[0] for each in by_arm)))
    site_sd = outcome_units(layout)[1] * math.sqrt(excess_variance(by_arm))
    found = found.model_copy(update={"p_value": p_value, "site_sd": site_sd})
    if not found.disagree:
        return found
    shares = layout.roster.arms / layout.roster.arms.sum(axis=0)
    std_error = math.hypot(effect.std_error, site_sd * float(np.linalg.norm(shares)))
    largest = study.outcome.kind.largest_effect
    widened = Uncertain(effect.value, std_error, freedom).reported(
        None, lambda value: min(max(value, -largest), largest)
    )
    return found.model_copy(update={"widened": widened})


def _residual(study: Study, own: SiteScores) -> Array:
    """A site's weighted mean of outcome less model, up to its arm's sign, and its variance."""
    moments, weight = own.averages.adjusted[0, primary_place(study)], own.weights.sums[0].sum()
    modelled = own.averages.model[0]
    # The model's mean effect is taken off through the weights, so that their noise goes with it.
    slopes = np.array([-modelled[1] / modelled[0] if modelled[0] > 0 else 0, 0, -1, 1])
    variance = slopes @ symmetric(moments.products) @ slopes
    return np.array([slopes @ moments.sums / weight, variance / weight**2])
