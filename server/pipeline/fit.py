"""Fit every nuisance model: Newton steps on the groups' weights, while terms are grown."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.terms import Term
from causalrff.common.models.fitted import PosteriorModel, SiteWeights
from causalrff.common.models.linear import Quadratic
from causalrff.common.models.nuisance import COMPETING_EVENT
from causalrff.common.models.selection import OFFERED_PRICE, price
from causalrff.common.models.site_prior import SitePrior
from causalrff.common.queries.fit import FIT, FitRequest, FitState, Wanted
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.keep import KEEP
from causalrff.common.queries.lending import reserves
from causalrff.common.queries.nominate import NOMINATE, NominateRequest
from causalrff.common.records import Array, Record, RecordT
from causalrff.server.pipeline.newton import SharedModel
from causalrff.server.pipeline.peers import Peers, by_site
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.terms import CandidatePools, offers, proposals

_STEPS_BEFORE_TERMS, _TERM_ROUNDS, _STEPS_AFTER_TERMS = 3, 8, 8
# More sites' nominations could not all be tested, and the largest see the most.
_NOMINATING_SITES = 16


@dataclass(frozen=True, eq=False)
class Fit(Record):
    finals: tuple[FinalFit, ...]  # one for each peer group
    model: PosteriorModel  # of the outcome, for any site of each group
    trace: Array  # (rounds,): how far the least settled loss would still have moved, for each row
    converged: Array  # ()
    competing: PosteriorModel | None = None  # like the model, for a competing event

    def requests(self, make: Callable[[FinalFit], RecordT]) -> dict[int, RecordT]:
        """Each site's request by its place. `make` gives one for each group, from its fit."""
        return by_site((final.group for final in self.finals), map(make, self.finals))


def fit(session: Session, peers: Peers) -> Fit:
    """Fit the `session`'s models in the groups of these `peers`. Each site then keeps its own."""
    fitting = _Fitting(session, peers)
    fitting.settle(max(model.rough_steps for model in fitting.models) + _STEPS_BEFORE_TERMS)
    growing = list(range(len(fitting.models))) if fitting.candidates.is_open() else []
    for _ in range(_TERM_ROUNDS):
        if growing:
            growing = fitting.grow(growing)
    fitting.settle(_STEPS_AFTER_TERMS)
    found = fitting.result()
    if not session.study.is_blind:
        session.each(KEEP, found.requests(lambda final: final))
    return found


class _Fitting:
    def __init__(self, session: Session, peers: Peers) -> None:
        self._session, self._peers, self._kernels = session, peers, peers.groups[0].kernels
        self._nuisances = self._kernels.models(session.study)
        self.models = [SharedModel(session.study, peers, at) for at in range(len(self._nuisances))]
        self.candidates = CandidatePools(peers.groups)
        self._trace: list[float] = []
        self._offered: set[int] = set()

    def settle(self, rounds: int) -> None:
        for _ in range(rounds):
            if not all(model.settled for model in self.models):
                self._step({})

    def grow(self, growing: list[int]) -> list[int]:
        """One round of nominating, counting and choosing. Gives the models whose terms changed."""
        before = [set(model.terms) for model in self.models]
        proposed, offered = self._proposed(growing)
        if prices := self._priced(self.candidates.admit(self._session, proposed), offered):
            self._step(prices)
        return [
            index for index, model in enumerate(self.models) if set(model.terms) != before[index]
        ]

    def result(self) -> Fit:
        sent, known = zip(*(model.posteriors() for model in self.models), strict=True)
        finals = tuple(
            FinalFit(state, each)
            for state, each in zip(self._states(), zip(*sent, strict=True), strict=True)
        )
        competing = [at for at, each in enumerate(self._nuisances) if each.name == COMPETING_EVENT]
        model, *other = (self._stored(finals, at, known[at]) for at in [0, *competing])
        settled = np.array(int(all(each.settled for each in self.models)))
        return Fit(finals, model, np.array(self._trace, float), settled, *other)

    def _stored(
        self, finals: tuple[FinalFit, ...], index: int, known: list[Quadratic]
    ) -> PosteriorModel:
        study, kernels = self._session.study, self._kernels
        sent = [final.posteriors[index] for final in finals]
        design, weights = self._peers.groups[0].design(study, index, finals[0].terms(index)), []
        for group, each, loss in zip(self._peers.groups, sent, known, strict=True):
            prior = SitePrior(design, loss, each.variances, group.within[index])
            found = prior.distribution()
            factors = prior.uncertain_variances(found, 1 / group.share_of_rows)
            wider = prior.distribution(factors).placed(
                np.arange(design.shareable), np.append(each.variances, design.own_variances)
            )
            mean = np.pad(found.mean, (0, len(design.own_variances)))
            weights.append(
                SiteWeights.of(
                    design, mean, wider, each.variances[: len(factors)] * factors, np.zeros((0, 3))
                )
            )
        link = kernels.basis.likelihood(self._nuisances[index])
        return PosteriorModel(
            design,
            np.array(link.centre),
            np.array(link.sd),
            np.array(1.0),
            np.zeros(len(study.covariates), np.int64),
            self._peers.group_of,
            tuple(weights),
        )

    def _proposed(self, growing: list[int]) -> tuple[dict[int, list[Term]], dict[int, set[Term]]]:
        """Each model's candidates, and those offered to it. The `growing` ones get nominations."""
        terms, inputs, states = self.candidates.terms, self._kernels.layout.inputs, self._states()
        requests = {
            site: NominateRequest(states[self._peers.group_of[site]], np.array(growing))
            for site in self._nominating()
        }
        replies = self._session.each(NOMINATE, requests)
        earned = [[terms[at] for at in m.terms if at not in self._offered] for m in self.models]
        proposed = {index: offers(self._nuisances, earned, index) for index in range(len(earned))}
        offered = {index: set(each) - set(earned[index]) for index, each in proposed.items()}
        for place, index in enumerate(growing):
            present = [terms[at] for at in self.models[index].terms]
            nominated = [reply.of_model(place) for reply in replies]
            more = proposals(present, nominated, inputs, self._nuisances[index].parts)
            proposed[index] = list(dict.fromkeys(proposed[index] + more))
        return proposed, offered

    def _priced(
        self, admitted: dict[int, list[int]], offered: dict[int, set[Term]]
    ) -> dict[int, dict[int, float]]:
        """For each model with new `admitted` candidates, what each must gain, unless `offered`."""
        terms, covariates = self.candidates.terms, len(self._session.study.covariates)
        present = [set(model.terms) for model in self.models]
        prices = {
            index: {
                at: OFFERED_PRICE if terms[at] in offered[index] else price(terms[at], covariates)
                for at in [*present[index], *places]
            }
            for index, places in admitted.items()
            if set(places) - present[index]
        }
        # Two models must not keep each other's term at the offered price.
        self._offered = {
            at for each in prices.values() for at, cost in each.items() if cost == OFFERED_PRICE
        } | {
            at
            for index, each in enumerate(present)
            if index not in prices
            for at in each & self._offered
        }
        return prices

    def _states(self) -> list[FitState]:
        return [
            FitState(pool, tuple(m.path(at) for m in self.models))
            for at, pool in enumerate(self.candidates.pools)
        ]

    def _nominating(self) -> list[int]:
        roster = self._kernels.layout.roster
        able = [
            site
            for group in self._peers.groups
            for site, reserve in zip(group.members, reserves(roster, group.members), strict=True)
            if reserve
        ]
        return sorted(sorted(able, key=lambda site: -roster.rows[site])[:_NOMINATING_SITES])

    def _step(self, prices: dict[int, dict[int, float]]) -> None:
        """A Newton step in each model that is unsettled, or has `prices` for some candidates."""
        active = {at: m for at, m in enumerate(self.models) if at in prices or not m.settled}
        asked = {
            at: np.array(sorted(prices.get(at, m.terms)), np.int64) for at, m in active.items()
        }
        wanted = np.array(
            [m.wanted if at in active else Wanted.NOTHING for at, m in enumerate(self.models)]
        )
        terms = np.sort(np.concatenate(list(asked.values())))
        requests = [
            FitRequest(state, wanted, terms)
            for state in self._states()
            if state.pool.group.clearance
        ]
        totals = self._session.totals(
            FIT, {site: each for each in requests for site in each.state.pool.group.members}
        )
        for at, model in active.items():
            own = [totals[each.state.pool.group.members].value.models[at] for each in requests]
            model.step(
                own,
                asked[at],
                np.array([prices.get(at, {}).get(term, 0) for term in asked[at].tolist()]),
            )
        self._trace.append(max(model.trace[-1] for model in active.values()))
