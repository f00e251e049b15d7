"""The last round: every site's summary, side by side."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.heads import LOOSE_FOLDS
from causalrff.common.queries.summarise import SUMMARISE, SummariseRequest
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.training import Training


@dataclass(frozen=True, eq=False)
class Sums(Record):
    """The fields of `Summary`, each with a first axis for the sites."""

    products: Array
    weights: Array
    weighted_inputs: Array
    histogram: Array
    clipped: Array


def summarise(session: Session, training: Training) -> Sums:
    fit, heads = training.fit, training.prior.heads
    requests = {
        site: SummariseRequest(heads, outcome[: LOOSE_FOLDS.stop], propensity)
        for site, outcome, propensity in zip(
            session.sites, fit.outcome, fit.propensity, strict=True
        )
    }
    replies = [reply.arrays() for reply in session.ask(SUMMARISE, requests)]
    return Sums(**{name: np.array([reply[name] for reply in replies]) for name in replies[0]})
