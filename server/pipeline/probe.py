"""The stage that fixes the features and learns each head's transfer factors."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.heads import Heads
from causalrff.common.queries.probe import PROBE, ProbeRequest
from causalrff.common.records import Record
from causalrff.server.pipeline.factors import (
    Transfer,
    TransferEvidence,
    feature_groups,
    learn_transfer,
)
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class Prior(Record):
    heads: Heads
    outcome: Transfer
    propensity: Transfer | None

    def each(self) -> list[Transfer]:
        return [self.outcome] if self.propensity is None else [self.outcome, self.propensity]


def probe(session: Session, heads: Heads) -> Prior:
    settings = session.study.model
    replies = session.ask_all(PROBE, ProbeRequest(heads))
    table = np.array([[reply.mean, reply.variance, reply.curvature] for reply in replies])
    found = []
    for head, part in zip(
        heads.each(), np.split(table, [heads.outcome.size], axis=2), strict=False
    ):
        mean, variance, curvature = part.swapaxes(0, 1)
        groups = feature_groups(head, settings.frequencies)
        evidence = TransferEvidence(groups, mean, variance, settings.transfer)
        found.append(learn_transfer(evidence, curvature))
    return Prior(heads, found[0], found[1] if found[1:] else None)
