"""What the results say of the hidden confounder."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalrff.common.models.latent.measurement import Measurement
from causalrff.common.models.transfer import minimax_lower_bound
from causalrff.common.names import listed
from causalrff.common.queries.latent.proxies import ProxyColumns
from causalrff.common.records import Array
from causalrff.common.results import Caution, Convergence, LatentFacts
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.effects import Comparison
from causalrff.server.pipeline.latent import HiddenBias
from causalrff.server.pipeline.peers import Peers

WEAK = 0.4  # a reliability: below it, adjusting for the proxies removes less than the model adds


def with_latent_effect(study: Study, plain: Comparison, bias: Array, added: Array) -> Comparison:
    """The `study`'s `plain` comparison, with a `bias` taken off and a variance `added`."""
    found, largest = plain.effects["doubly_robust"], study.outcome.kind.largest_effect

    def bounded(value: float) -> float:
        return min(max(value, -largest), largest)

    if plain.effect and found.std_error is not None:
        error = math.sqrt(max(plain.effect.std_error**2 + float(added), 0))
        effect = replace(plain.effect, value=plain.effect.value - float(bias), std_error=error)
        found = effect.reported(found.rows, bounded)
    elif found.estimate is not None:
        found = found.model_copy(update={"estimate": bounded(found.estimate - float(bias))})
    return replace(plain, effects=plain.effects | {"causalrff": found})


def latent_facts(study: Study, peers: Peers, latent: HiddenBias) -> LatentFacts:
    """Those of the `study`'s `latent` model, among these `peers`."""
    measurement, names = latent.correction.measurement, list(study.covariates)
    sizes = len(names), study.model.frequencies
    return LatentFacts(
        dimension=measurement.dimension,
        acceptance_rate=float(latent.acceptance) if latent.correction.sampler else None,
        minimax_lower_bound=minimax_lower_bound(
            peers.groups[0].roster.rows, peers.transfer_factors(), *sizes
        ),
        proxies=[names[at] for at in measurement.proxies],
        reliability=measurement.reliability.tolist(),
    )


def latent_convergence(latent: HiddenBias | None) -> Iterator[Convergence]:
    """The trace of any `latent` model, if sites shared its weights."""
    if latent and len(latent.trace):
        yield Convergence(
            stage="latent",
            measure="The squared Newton step, for the treatment and then for the outcome",
            trace=np.maximum(latent.trace, 1e-12).tolist(),
            converged=bool(latent.converged),
            logarithmic=True,
        )


def latent_warnings(study: Study, peers: Peers, latent: HiddenBias) -> Iterator[Caution]:
    """Where the `study`'s `latent` model, among these `peers`, is not what the plan says."""
    measurement, chosen = latent.correction.measurement, ProxyColumns(study, peers.groups[0])
    varying = peers.groups[0].kernels.layout.inputs.covariate
    unrelated: list[str] = []
    rare: list[str] = []
    for at, (name, covariate) in enumerate(study.covariates.items()):
        if covariate.role == "proxy" and at in varying and at not in measurement.proxies:
            (unrelated if at in chosen.covariate[chosen.scored] else rare).append(name)
    if unrelated:
        yield Caution(
            code="not_a_proxy",
            message=f"These share no common factor with the other covariates, so they cannot be "
            f"proxies and are adjusted for directly: {listed(unrelated)}. "
            'Give them role = "confounder".',
        )
    if rare:
        yield Caution(
            code="not_a_proxy",
            message="Too few patients stand behind these for sites to share their link with the "
            f"hidden confounder, so they are adjusted for directly: {listed(rare)}.",
        )
    yield from weak_proxies(study, measurement)


def weak_proxies(study: Study, measurement: Measurement) -> Iterator[Caution]:
    """Where a `study`'s `measurement` shows too little of the hidden confounder."""
    if (asked := study.model.latent_dim) and asked > measurement.dimension:
        yield Caution(
            code="weak_proxies",
            message=f"latent_dim is {asked}, but these patients and {len(measurement.proxies)} "
            f"proxies can identify only {measurement.dimension}, which was used. "
            f"It takes {2 * asked + 1} proxies.",
        )
    if measurement.reliability.max() < WEAK:
        yield Caution(
            code="weak_proxies",
            message=f"The proxies show only {measurement.reliability.max():.0%} of the hidden "
            "confounder's variance, so the estimate rests mostly on the model's form.",
        )
