"""Sort the sites into peer groups by their signatures, and let each group vote on its inputs."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from causalrff.common.models.peers import (
    Observations,
    group_correlations,
    peer_groups,
    transfer_factors,
)
from causalrff.common.queries.cells import CellRequest
from causalrff.common.queries.group import PeerGroup
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.lending import may_lend
from causalrff.common.queries.signature import SIGNATURE, SignatureRequest
from causalrff.common.records import Array, Record, RecordT
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.votes import clear_cells


@dataclass(frozen=True, eq=False)
class Peers(Record):
    groups: tuple[PeerGroup, ...]
    group_of: Array  # (sites,)
    between: Array  # (models,): the correlation between two groups' weights
    # (groups, models, features): what a site that lends nothing else said in its signatures.
    precision: Array
    shift: Array

    def transfer_factors(self) -> Array:
        """(sites, sites): the correlation between each pair's weights in the outcome model."""
        within = np.array([group.within[0] for group in self.groups])
        return transfer_factors(self.group_of, within, float(self.between[0]))


def by_site(groups: Iterable[PeerGroup], requests: Iterable[RecordT]) -> dict[int, RecordT]:
    """Each site's request by its place, given the `requests` of its `groups`."""
    pairs = zip(groups, requests, strict=True)
    return {site: request for group, request in pairs for site in group.members}


def find_peers(session: Session, kernels: TunedKernels) -> Peers:
    """The `session`'s peer groups, under these `kernels`."""
    study, roster, sites = session.study, kernels.layout.roster, len(session.sites)
    models, transfer = len(kernels.tuned.parameters), study.transfer
    # (mean or variance, models, sites, features), the prior's until a signature says more.
    size = max(kernels.features(study, index).size for index in range(models))
    moments = np.multiply.outer([0.0, 1.0], np.ones((models, sites, size)))

    def ask(requests: dict[int, SignatureRequest]) -> None:
        for (site, request), reply in zip(
            requests.items(), session.each(SIGNATURE, requests), strict=True
        ):
            directions = request.directions(study)
            model = np.repeat(range(models), [len(each) for each in directions])
            moments[:, model, site, np.concatenate(directions)] = reply.mean, reply.variance

    if transfer != "pooled" and sites > 1:
        ask({site: SignatureRequest(kernels, np.array(site), None) for site in session.everybody})
    group_of = np.arange(sites) * (transfer == "none")
    within, between = np.ones((models, group_of.max() + 1)), np.zeros(models)
    if transfer == "learned" and sites > 1:
        signed = np.any(moments[1] != 1, axis=(0, 1))
        observed = [Observations.of(*each) for each in moments[..., signed].swapaxes(0, 1)]
        group_of = np.arange(sites) if study.is_blind else peer_groups(observed[0])
        within, between = map(
            np.array, zip(*(group_correlations(each, group_of) for each in observed), strict=True)
        )

    members = [
        tuple(np.flatnonzero(group_of == group).tolist()) for group in range(group_of.max() + 1)
    ]
    shared = kernels.basis.shared.clearance
    votes = {session.everybody: shared}
    if len(members) > 1 and not study.is_blind:
        requests = [
            CellRequest.on_inputs(kernels.layout, each)
            for each in members
            if may_lend(roster, each)
        ]
        votes |= {
            each.request.members: each for each in clear_cells(session, requests, shared.claim)
        }
    own = np.any([each.rare_inputs for each in votes.values()], axis=0).astype(np.int64)
    if study.is_blind:  # nobody lends before unblinding
        votes = {}
    groups = tuple(
        PeerGroup(kernels, np.array(each), votes.get(each), own, np.clip(within[:, group], 0, 1))
        for group, each in enumerate(members)
    )
    alone = {group.members[0]: group for group in groups if not group.clearance}
    if not study.is_blind:
        ask({at: SignatureRequest(kernels, np.array(at), group) for at, group in alone.items()})
    said = Observations.of(*moments[:, :, [each[0] for each in members]].swapaxes(1, 2))
    return Peers(groups, group_of, between, said.precision, said.shift)
