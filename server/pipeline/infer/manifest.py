"""How a run went: its stages, what each site sent, and whether the fits settled."""

from functools import cache
from importlib.metadata import version

import numpy as np

from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.feasibility import FEASIBILITY
from causalrff.common.results import Convergence, Manifest, Sent
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.tune import Tuning


def manifest(session: Session) -> Manifest:
    """That of a `session` after its last stage. It holds no time, so results are repeatable."""
    study, costs = session.study, session.costs
    return Manifest(
        plan_hash=study.plan_hash,
        seed=study.seed,
        versions=_versions(),
        stages={cost.name: cost.rounds for cost in costs if cost.rounds},
        operations={
            name: each.sends for name, each in queries_for(study).items() if each is not FEASIBILITY
        },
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


def convergence(tuning: Tuning, fitted: Fit) -> list[Convergence]:
    """The traces of the `tuning` and of the `fitted` models."""
    return [
        Convergence(
            stage="tune",
            measure="Minus the best log evidence",
            trace=np.minimum.accumulate(tuning.trace).tolist(),
        ),
        Convergence(
            stage="fit",
            measure="What another step would gain for each row",
            trace=fitted.trace.tolist(),
            converged=bool(fitted.converged),
            logarithmic=True,
        ),
    ]
