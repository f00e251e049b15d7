"""The closed list of what a site can be asked."""

from typing import Any

from causalrff.common.queries.base import Query
from causalrff.common.queries.describe import DESCRIBE
from causalrff.common.queries.gradient import GRADIENT
from causalrff.common.queries.latent import LATENT_AVERAGE, LATENT_GRADIENT
from causalrff.common.queries.probe import PROBE
from causalrff.common.queries.refine import REFINE
from causalrff.common.queries.summarise import SUMMARISE
from causalrff.common.queries.tune import TUNE
from causalrff.common.study.plan import Study


def queries_for(study: Study) -> dict[str, Query[Any, Any]]:
    """The operations that this plan allows, in the order of their first use."""
    if study.privacy:
        # They build on this package, so they cannot be imported while it loads.
        from causalrff.common.queries.private.allowed import releases_for

        return {release.name: release for release in releases_for(study)}
    allowed: list[Query[Any, Any]] = [DESCRIBE, TUNE, REFINE, PROBE, GRADIENT, SUMMARISE]
    if study.confounding == "latent":
        allowed += [LATENT_GRADIENT, LATENT_AVERAGE]
    return {operation.name: operation for operation in allowed}
