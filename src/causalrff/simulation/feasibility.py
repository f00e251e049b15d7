"""A rehearsal of `study feasibility`, in which each site answers through its own gate."""

from collections.abc import Sequence

from causalrff.client.site.policy import Policy, refusal
from causalrff.common.results.feasibility import Feasibility, LeftOut
from causalrff.common.study.plan import Study
from causalrff.proto.codes import meaning
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.feasibility import check_countable, count_eligible
from causalrff.simulation.memory import MemoryFederation
from causalrff.simulation.sources import Sources


def rehearse_feasibility(
    study: Study, order: Sequence[str], sources: Sources, policy: Policy
) -> Feasibility:
    """What sites with this `policy` would say of `sources`, for a `study`'s criteria in `order`."""
    check_countable(study, order)
    cohorts, left_out = sources.cohorts(study.model_copy(update={"sites": sources.names})), []
    for site in sources.names:
        if code := refusal(policy, study, cohorts[site])[0]:
            name = wire.Code.Name(code).lower()
            left_out.append(LeftOut(site=site, code=name, reason=meaning(code)))
    willing = {
        site: each for site, each in cohorts.items() if site not in [o.site for o in left_out]
    }
    return count_eligible(study, order, MemoryFederation(study, willing, policy), lambda: left_out)
