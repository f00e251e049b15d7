"""How far the effect at a site that was not in the study may be from the model's."""

import math
from collections.abc import Sequence

import numpy as np

from causalrff.common.estimands.meta_analysis import expected_tau2, random_effects
from causalrff.common.models.fitted import new_site_factor
from causalrff.common.records import Array
from causalrff.server.pipeline.infer.contrasts import quantile
from causalrff.server.pipeline.infer.effects import Comparison

# In standard deviations of the outcome. Before any site is seen, sites' effects are taken to differ
# by about as much as an effect that is usually called small.
_PRIOR_SD = 0.25


def new_site_sd(by_site: Sequence[Comparison], group_of: Array, outcome_sd: float) -> float:
    """The standard deviation of a new site's effect, beyond that between the peer groups' models.

    Args:
        by_site: What was found at each of two or more sites.
        group_of: (sites,): each one's peer group.
        outcome_sd: That of the outcome.
    """
    effects = [each.effect for each in by_site if each.effect and each.effect.std_error > 0]
    values = np.array([each.value for each in effects])
    variances = np.array([(each.margin / quantile(math.inf)) ** 2 for each in effects])
    tau2 = expected_tau2(values, variances, _PRIOR_SD * outcome_sd)
    if len(effects) > 1:
        # The prior is there for what few sites cannot show, and must not hide what they do.
        tau2 = max(tau2, random_effects(values, variances).tau2)
    modelled = np.array([each.effects["causalrff"].estimate for each in by_site], float)
    groups, modelled = group_of[~np.isnan(modelled)], modelled[~np.isnan(modelled)]
    means = np.bincount(groups, modelled)[groups] / np.bincount(groups)[groups]
    explained = new_site_factor(len(by_site)) * means.var() if len(means) else 0
    return math.sqrt(max(tau2 * (1 + 1 / len(by_site)) - explained, 0))
