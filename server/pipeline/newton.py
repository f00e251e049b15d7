"""Newton steps on the peer groups' weights, for one nuisance model."""

import numpy as np

from causalrff.common.models.linear import Quadratic
from causalrff.common.models.peers import borrowed_priors
from causalrff.common.models.selection import Scales, revised_scales, select_terms
from causalrff.common.privacy.fixed_point import STANDARD
from causalrff.common.queries.fit import (
    LentLoss,
    NewtonPath,
    NewtonStep,
    Shortcut,
    Wanted,
    takes_shortcuts,
)
from causalrff.common.queries.home_fit import GroupPosterior
from causalrff.common.records import Array, symmetric, triangle, triangle_size
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.peers import Peers

# The sites' own steps finish the work, so the shared ones stop at this gain for each row.
_SETTLED = 5e-4
_NEARLY_SETTLED = 10 * _SETTLED  # from here, one full Newton step is enough
_REVISIONS, _LAST_REVISIONS = 2, 4  # of the prior, at each step and at the end
_ROUGH_STEPS = 3  # as many as a strong logistic model needs to come close
# In a logit, this changes the curvature of a term's rows by at most a factor of two. Past that,
# steps under the old curvature could swing ever wider.
_LARGEST_TERM_MOVE = 0.69


class SharedModel:
    """The `study`'s model at an `index`, in each of the `peers`' groups that lend.

    Attributes:
        rough_steps: How many first steps are in the leading features alone.
        terms: The prior variance of each chosen term, by its place among the candidates.
        trace: For each round, how far the loss would still have moved, for each row.
    """

    def __init__(self, study: Study, peers: Peers, index: int) -> None:
        kernels = peers.groups[0].kernels
        self._peers, self._index = peers, index
        self._features = kernels.features(study, index)
        likelihood = kernels.basis.likelihood(kernels.models(study)[index])
        self._quadratic, self._unit = likelihood.is_quadratic, likelihood.sd
        self.rough_steps = _ROUGH_STEPS * takes_shortcuts(kernels, study, index)
        self._noise = kernels.noise(index) if self._quadratic else 1.0
        self._lending = [at for at, group in enumerate(peers.groups) if group.clearance]
        self._shared = [
            int(peers.groups[at].shared_features(study, index).max()) for at in self._lending
        ]
        self._scales = Scales(np.ones(self._features.size))
        self._rows = 0.0
        self._losses: list[Quadratic] = []  # in the shared features and the chosen terms
        self._steps: list[list[NewtonStep]] = [[] for _ in peers.groups]
        self.terms: dict[int, float] = {}
        self.trace: list[float] = []

    @property
    def settled(self) -> bool:
        # The trace is a round late, and has not seen the first step in all the features.
        begun = len(self.trace) > (self.rough_steps and self.rough_steps + 1)
        return not self._lending or (begun and self.trace[-1] < _SETTLED)

    @property
    def wanted(self) -> Wanted:
        """What a further step needs."""
        if len(self.trace) <= self.rough_steps:
            return Wanted.LEADING if len(self.trace) < self.rough_steps else Wanted.ALL
        holds = self._quadratic or (self.rough_steps and self._is_steady())
        return Wanted.TERMS if holds else Wanted.ALL

    def path(self, group: int) -> NewtonPath:
        """The steps so far of the `group` at this place. A quadratic loss needs only its last."""
        return NewtonPath(tuple(self._steps[group][-1 if self._quadratic else 0 :]))

    def step(self, totals: list[LentLoss], asked: Array, prices: Array) -> None:
        """Choose among the `asked` candidates at their `prices`, given each group's `totals`."""
        wanted = self.wanted
        losses = [self._loss(place, total) for place, total in enumerate(totals)]
        _, self._rows, unsettled = np.sum([total.totals for total in totals], axis=0)
        self.trace.append(unsettled / max(self._rows, 1))
        variances = np.array([self.terms.get(at, 0.0) for at in asked.tolist()])
        if np.any(variances == 0):
            variances = select_terms(losses, self._scales, variances, prices)
        chosen = np.flatnonzero(variances)
        self.terms = dict(zip(asked[chosen].tolist(), variances[chosen], strict=True))
        sizes = [wanted.features(shared) for shared in self._shared]
        columns = [np.append(np.arange(shared), shared + chosen) for shared in sizes]
        shortcut = Shortcut(np.array(wanted)) if self.rough_steps and wanted != Wanted.ALL else None
        self._losses = [loss.take(at) for loss, at in zip(losses, columns, strict=True)]
        self._revise(_REVISIONS)
        for group, shared, loss, at in zip(
            self._lending, sizes, self._losses, columns, strict=True
        ):
            prior = Quadratic.prior(np.append(self._scales.features[:shared], variances[chosen]))
            mean = np.zeros(shared + len(asked))
            mean[at] = (loss * (1 / self._scales.noise) + prior).minimum()
            self._steps[group].append(NewtonStep(asked, mean, shortcut))

    def posteriors(self) -> tuple[list[GroupPosterior], list[Quadratic]]:
        """For each group: what its sites are sent, and all that is known of its weights.

        They differ for a site that lent only its signature, and has its rows at home anyway.
        """
        peers, terms = self._peers, np.array(list(self.terms.values()))
        self._revise(_LAST_REVISIONS)
        signed = [at for at in range(len(peers.groups)) if at not in self._lending]
        said = np.any(peers.precision[signed, self._index] > 0, axis=0)
        leading = max([1, *self._shared, *(1 + np.flatnonzero(said)[-1:])])
        size, losses = leading + len(terms), {}
        for at in signed:
            diagonal = (
                peers.precision[at, self._index, :leading],
                peers.shift[at, self._index, :leading],
            )
            losses[at] = Quadratic(np.diag(diagonal[0]), diagonal[1]).placed(
                np.arange(leading), size
            )
        for at, shared, loss in zip(self._lending, self._shared, self._losses, strict=True):
            losses[at] = loss.placed(np.r_[:shared, leading:size], size) * (1 / self._scales.noise)
        ordered, variances = (
            [losses[at] for at in sorted(losses)],
            np.append(self._scales.features[:leading], terms),
        )
        priors = borrowed_priors(ordered, variances, float(peers.between[self._index]))
        known = [prior + loss for prior, loss in zip(priors, ordered, strict=True)]
        common = (
            np.array(list(self.terms), np.int64),
            np.append(self._scales.features, terms),
            np.array(self._scales.noise),
        )
        sent = [priors[at] if at in signed else known[at] for at in range(len(known))]
        return [
            GroupPosterior(*common, triangle(each.precision), each.shift) for each in sent
        ], known

    def _is_steady(self) -> bool:
        """Whether the weights are still near where the curvature was last found."""
        for steps in (self._steps[group] for group in self._lending):
            full = max(at for at, step in enumerate(steps) if step.wanted == Wanted.ALL)
            # That curvature is about the step before.
            then, now = (
                dict(zip(step.terms.tolist(), step.term_weights, strict=True))
                for step in (steps[full - 1], steps[-1])
            )
            moved = max((abs(now.get(t, 0) - then.get(t, 0)) for t in then | now), default=0)
            limit = _NEARLY_SETTLED if full == len(steps) - 1 else _SETTLED
            if moved > _LARGEST_TERM_MOVE * self._unit or self.trace[-1] > limit:
                return False
        return True

    def _revise(self, steps: int) -> None:
        terms, rows = np.array(list(self.terms.values())), self._rows * self._quadratic
        self._scales = revised_scales(
            self._losses, self._features, terms, self._scales, rows, steps
        )

    def _loss(self, place: int, total: LentLoss) -> Quadratic:
        """Under the tuned noise, with the curvature that was not sent again."""
        size, members = len(total.shift), len(self._peers.groups[self._lending[place]].members)
        known = triangle_size(size) - len(total.precision)
        # Each site's term was rounded, which could leave the total's least eigenvalue below zero.
        rounding = np.sqrt(size * members) * 2.0**-STANDARD.fraction_bits
        entries = (total.precision + rounding * triangle(np.eye(size))[known:]) / self._noise
        if known:
            entries = np.append(triangle(self._losses[place].precision)[:known], entries)
        return Quadratic(
            symmetric(entries), total.shift / self._noise, total.totals[0] / self._noise
        )
