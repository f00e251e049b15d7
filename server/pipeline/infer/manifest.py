"""How a run went: its stages, what each site sent, and whether the fits settled."""

from functools import cache
from importlib.metadata import version

import numpy as np

from causalrff.common.queries import queries_for
from causalrff.common.results import Convergence, Manifest, Sent
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.training import Training


def manifest(session: Session) -> Manifest:
    """Call it after the last stage. It holds no time, so that a run's results are repeatable."""
    study, costs = session.study, session.costs
    return Manifest(
        plan_hash=study.plan_hash,
        seed=study.seed,
        versions=_versions(),
        stages={cost.name: cost.rounds for cost in costs if cost.rounds},
        operations={name: each.sends for name, each in queries_for(study).items()},
        sent={
            site: Sent(
                replies=sum(int(cost.replies[at]) for cost in costs),
                bytes=sum(int(cost.reply_bytes[at]) for cost in costs),
            )
            for at, site in enumerate(session.sites)
        },
    )


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("causalrff", "numpy", "scipy")}


def convergence(training: Training) -> list[Convergence]:
    fit, latent = training.fit, training.latent_fit
    stages = [
        Convergence(
            stage="tune",
            measure="Minus the best log evidence",
            trace=np.minimum.accumulate(training.tuning.trace).tolist(),
        ),
        Convergence(
            stage="fit",
            measure="Largest gradient, in tolerances",
            trace=fit.trace.tolist(),
            converged=fit.converged,
            logarithmic=True,
        ),
    ]
    if latent is not None:
        stages.append(
            Convergence(
                stage="latent fit",
                measure="Minus the evidence lower bound",
                trace=latent.trace.tolist(),
                converged=latent.converged,
            )
        )
    return stages
