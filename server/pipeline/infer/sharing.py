"""What the sites shared: their peer groups and transfer factors, and the models' terms in words."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.kernels.inputs import MISSING, VALUE, Inputs
from causalrff.common.kernels.terms import Factor, Shape
from causalrff.common.models.nuisance import PROPENSITY, PROPENSITY_ARM
from causalrff.common.models.peers import transfer_factors
from causalrff.common.records import Array
from causalrff.common.results import PeerSites, TransferFactors
from causalrff.common.results.diagnostics import ModelTerm
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.fit import Fit

MOST_PAIRED = 100  # sites. The table of pairs grows with their square, and the groups say it all.


def transfer(
    sites: tuple[str, ...], group_of: Array, within: Array, between: float
) -> TransferFactors:
    """For `sites` that each have a group in `group_of`, correlated `within` and `between` them."""
    names, few = np.array(sites, object), len(sites) <= MOST_PAIRED
    return TransferFactors(
        sites=list(sites),
        factors=transfer_factors(group_of, within, between).tolist() if few else [],
        groups=[
            PeerSites(sites=names[group_of == group].tolist(), within=factor)
            for group, factor in enumerate(within)
        ],
        between=between if len(within) > 1 else None,
    )


def model_terms(study: Study, fitted: Fit, arm: int) -> Iterator[ModelTerm]:
    """The shared terms of the `study`'s `fitted` models, but for those of any other `arm`."""
    kernels = fitted.finals[0].group.kernels
    for index, model in enumerate(kernels.models(study)):
        name = PROPENSITY if model.name in PROPENSITY_ARM else model.name
        for term in fitted.finals[0].terms(index).each:
            if PROPENSITY_ARM.get(model.name, term.part) not in (0, arm):
                continue
            words = {f: _words(study, kernels.layout.inputs, f) for f in term.factors}
            slopes = " × ".join(words[f] for f in term.factors if f.shape == Shape.SLOPE)
            steps = " and ".join(words[f] for f in term.factors if f.shape != Shape.SLOPE)
            both = ", where ".join(filter(None, [slopes, steps]))
            yield ModelTerm(model=name, effect=term.part > 0, words=both)


def _words(study: Study, inputs: Inputs, factor: Factor) -> str:
    name, code = list(study.covariates)[inputs.covariate[factor.input]], inputs.code[factor.input]
    above = factor.shape == Shape.ABOVE
    if factor.shape == Shape.SLOPE:
        return f"the rank of {name}"
    if code == VALUE:
        knot = inputs.knots_of(factor.input)[factor.knot]
        return f"{name} is {'at least' if above else 'under'} {knot:.6g}"
    level = "missing" if code == MISSING else study.covariates[name].level_names[code]
    return f"{name} is {'' if above else 'not '}{level}"
