"""A rehearsal of `study feasibility`, in which each site answers through its own gate."""

from collections.abc import Sequence

from causalrff.client.site.policy import Policy
from causalrff.common.results.feasibility import Feasibility
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.feasibility import check_countable, count_eligible
from causalrff.simulation.memory import MemoryFederation, willing_sites
from causalrff.simulation.sources import Sources


def rehearse_feasibility(
    study: Study, order: Sequence[str], sources: Sources, policy: Policy
) -> Feasibility:
    """What sites with this `policy` would say of `sources`, for a `study`'s criteria in `order`."""
    check_countable(study, order)
    cohorts = sources.cohorts(study.model_copy(update={"sites": sources.names}))
    willing, left_out = willing_sites(study, cohorts, policy)
    return count_eligible(study, order, MemoryFederation(study, willing, policy), lambda: left_out)
