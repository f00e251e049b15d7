"""Which terms to test next: the sites' nominations, and those that the present terms suggest."""

from collections.abc import Iterator, Sequence

import numpy as np

from causalrff.common.kernels.inputs import Inputs
from causalrff.common.kernels.terms import Shape, Term, Terms
from causalrff.common.models.nuisance import OUTCOME, NuisanceModel
from causalrff.common.queries.candidates import Candidates
from causalrff.common.queries.cells import CellRequest
from causalrff.common.queries.group import PeerGroup, TermPool
from causalrff.common.queries.lending import reserves
from causalrff.common.records import Array
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.votes import clear_cells

# New candidates for one model in a round: at most this many, and a third of what its rows allow.
_MOST_NEW, _LEAST_NEW = 60, 12
# As many as three sites nominate. Every pair of candidates must be counted, and a term that no site
# ranks high, and no two sites name, is seldom real.
_MOST_NOMINATED = 36


def proposals(
    present: Sequence[Term], nominated: Sequence[Terms], inputs: Inputs, parts: int
) -> list[Term]:
    """Terms for one model, the most promising first.

    Args:
        present: Those that it has.
        nominated: Each site's, its best first.
        inputs: The study's.
        parts: The model's.
    """
    scores: dict[Term, float] = {}
    for terms in nominated:
        for rank, term in enumerate(terms.each):
            scores[term] = scores.get(term, 0) + 1 / (1 + rank)
    scores = {
        term: scores[term] for term in sorted(scores, key=lambda t: -scores[t])[:_MOST_NOMINATED]
    }
    for term in present:
        # About as promising as one site's third choice.
        for other in _relatives(term, inputs, parts):
            scores[other] = scores.get(other, 0) + 0.3
    return [term for term in sorted(scores, key=lambda term: -scores[term]) if term not in present]


def _relatives(term: Term, inputs: Inputs, parts: int) -> Iterator[Term]:
    """Its parts, the same in each other part of the model, and its knots' neighbours."""
    yield from term.parts()
    yield from (Term(part, term.factors) for part in range(parts) if part != term.part)
    for at, factor in enumerate(term.factors):
        for knot in (factor.knot - 1, factor.knot + 1):
            if factor.shape != Shape.SLOPE and 0 <= knot < len(inputs.knots_of(factor.input)):
                yield term.without(at).with_factor(factor._replace(knot=knot))


def offers(
    models: Sequence[NuisanceModel], present: Sequence[Sequence[Term]], index: int
) -> list[Term]:
    """The other `models`' `present` terms that confound if the one at `index` needs them too."""
    others = [
        terms
        for model, terms in zip(models, present, strict=True)
        if (model.name == OUTCOME) != (models[index].name == OUTCOME)
    ]
    return list(dict.fromkeys(Term(0, term.factors) for terms in others for term in terms))


class CandidatePools:
    """The candidates so far, and the vote on them in each of the `groups`."""

    def __init__(self, groups: Sequence[PeerGroup]) -> None:
        self.pools = [TermPool(group, ()) for group in groups]
        self.terms: list[Term] = []
        self._places: dict[tuple[int, Term], int] = {}
        lending = [group for group in groups if group.clearance]
        self._reserve = max((int(reserves(g.roster, g.members).max()) for g in lending), default=0)
        self._own = set(np.flatnonzero(groups[0].own).tolist())

    def is_open(self) -> bool:
        """Whether any site's rows allow terms."""
        return self._reserve > 0

    def admit(self, session: Session, proposed: dict[int, list[Term]]) -> dict[int, list[int]]:
        """The places of as many terms `proposed` for each model as the `session`'s sites clear."""
        models, new = self.pools[0].candidates.model, []
        for index, terms in proposed.items():
            left = self._reserve - int(np.sum((models == index) & self._cleared()))
            usable = [
                t
                for t in terms
                if (index, t) not in self._places
                and self._own.isdisjoint(f.input for f in t.factors)
            ]
            new += [
                (index, term) for term in usable[: min(left, _MOST_NEW, max(left // 3, _LEAST_NEW))]
            ]
        if new:
            self._vote(
                session,
                Candidates(Terms.of([term for _, term in new]), np.array([at for at, _ in new])),
            )
            self._places |= {key: len(self.terms) + at for at, key in enumerate(new)}
            self.terms += [term for _, term in new]
        cleared = self._cleared()
        return {
            index: [
                at
                for term in terms
                if (at := self._places.get((index, term))) is not None and cleared[at]
            ]
            for index, terms in proposed.items()
        }

    def _cleared(self) -> Array:
        return np.asarray(np.any([pool.cleared for pool in self.pools], axis=0))

    def _vote(self, session: Session, new: Candidates) -> None:
        requests = [
            CellRequest(
                pool.group.kernels.layout,
                pool.group.sites,
                pool.candidates.take(pool.cleared),
                new,
                pool.group.kernels.basis.shared.clearance,
            )
            for pool in self.pools
        ]
        votes = clear_cells(session, requests)
        self.pools = [
            TermPool(p.group, (*p.batches, vote)) for p, vote in zip(self.pools, votes, strict=True)
        ]
