"""A further outcome's own models. A site fits them to its rows alone, and they stay there."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from causalrff.common.estimands.censoring import CensoredRows
from causalrff.common.models.hazards import Hazards, Stays, capped, rates
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.models.nuisance import PROPENSITIES
from causalrff.common.models.regression import UNSHRUNK, regress
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.lending import prepared
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.survival.patients import own_cuts
from causalrff.common.records import Array
from causalrff.common.study.cohort import CAUSES, CENSORED, COMPETING, EVENT, Cohort
from causalrff.common.study.outcomes import LikelihoodName

_CHUNKS = 8  # 16,000 rows are plenty for a linear model
_LARGEST_LOG_HAZARD = 5.0  # relative to the arm's. A row left out of a few events can pass it.


class HomeRegressions:
    """Regressions at a site with these `rows`, on the run's inputs and its `final` propensity.

    Confounding lies along the propensity's logits, however they bend. So each is a column in every
    arm, which is not shrunk. The inputs, their squares and their effects are three blocks that are.
    With `only` some covariates, the others' inputs are left out, and so is that propensity.
    """

    def __init__(self, rows: Rows, final: FinalFit, only: Collection[str] | None = None) -> None:
        self.rows, self._layout = rows, final.group.kernels.layout
        self.has_all_covariates = only is None
        models = final.at_home(rows) if only is None else {}
        self._propensities = [models[name] for name in PROPENSITIES if name in models]
        kept = np.array([only is None or name in only for name in rows.study.covariates])
        self._kept = kept[self._layout.inputs.covariate]
        self._sampled = min(rows.chunks, _CHUNKS)
        self._at = rows.leading(self._sampled)

    def predict(
        self, likelihood: LikelihoodName, targets: Array, offsets: Array, by_arm: bool = True
    ) -> Array:
        """(rows, arms) on the link's scale, each from a fit without that row or its cluster.

        The `likelihood`, and the (rows,) `targets` and `offsets`, are as for `regress`. Unless it
        is `by_arm`, every row is taken to be in the first.
        """
        rows, at, (sample, blocks) = self.rows, self._at, self._sample
        own = sample[np.arange(len(at)), rows.cohort.treatment[at].astype(int) * by_arm]
        fit = regress(own, blocks, likelihood, targets[at], offsets[at], rows.cluster_starts(at))
        found = np.empty((rows.count, len(rows.arms)))
        found[at] = np.einsum("iak,ik->ia", sample, fit.weights + fit.shifts)
        for index in range(self._sampled, rows.chunks):
            found[prepared(rows, self._layout, index).at] = self._columns(index)[0] @ fit.weights
        return found

    def means(self, values: Array) -> Array:
        """(rows, arms): those of a measurement with these `values`, some of which are NaN."""
        ordered = values[self.rows.shuffled]  # sums round differently in the file's order
        centre, sd = np.nanmean(ordered), np.nanstd(ordered) or 1.0
        fitted = self.predict("gaussian", (values - centre) / sd, np.zeros(len(values)))
        return np.asarray(centre + sd * fitted)

    def risks(self, events: Array) -> Array:
        """(rows, arms): those of these `events`, some of which are NaN."""
        if (share := np.nanmean(events)) in (0, 1):
            return np.full((len(events), len(self.rows.arms)), share)
        level = np.full(len(events), logit(share))
        return sigmoid(level[:, None] + self.predict("bernoulli", events, level))

    def chances(self, events: Array) -> Array:
        """(rows,): those of these `events`, some of which are NaN, whatever the arm."""
        if (share := np.nanmean(events)) in (0, 1):
            return np.full(len(events), share)
        level = np.full(len(events), logit(share))
        return sigmoid(level + self.predict("bernoulli", events, level, by_arm=False)[:, 0])

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        pieces = [self._columns(index) for index in range(self._sampled)]
        return np.concatenate([columns for columns, _ in pieces]), pieces[0][1]

    def _columns(self, index: int) -> tuple[Array, Array]:
        """(rows, arms, columns) for the chunk with this `index`, and each column's block."""
        values, inputs = prepared(self.rows, self._layout, index).values, self._layout.inputs
        arms, logits = np.eye(len(self.rows.arms)), [m.fitted(index) for m in self._propensities]
        wide = np.column_stack([np.ones(len(values)), *logits])
        contrasts, everybody = (arms - self._layout.roster.arm_shares)[:, 1:], arms[:, :1] * 0 + 1
        parts = {
            UNSHRUNK: (arms, wide),
            0: (everybody, values[:, self._kept[inputs.owner]]),
            1: (everybody, values[:, inputs.continuous[self._kept[inputs.continuous]]] ** 2 - 1),
            2: (contrasts, values[:, np.flatnonzero(self._kept)]),
        }
        columns = [
            np.einsum("ab,ik->iabk", by_arm, each).reshape(
                len(values), len(arms), by_arm.shape[1] * each.shape[1]
            )
            for by_arm, each in parts.values()
        ]
        blocks = np.repeat(list(parts), [each.shape[2] for each in columns])
        return np.concatenate(columns, axis=2), blocks


@dataclass(frozen=True, eq=False)
class HomeHazards:
    """Proportional hazards of the event, a competing one and censoring, with levels in each arm."""

    outcome: Cohort
    ends: Array  # (intervals,)
    levels: Array  # (causes, arms, intervals)
    relative: Array  # (causes, rows, arms), held out

    @classmethod
    def of(cls, regressions: HomeRegressions, outcome: Cohort, used: Array) -> "HomeHazards":
        """By a site's `regressions`, for the `used` rows of an `outcome` at its horizon."""
        (time, ending), arm = outcome.follow_up, outcome.treatment.astype(int)
        censored, arms = used & (ending == CENSORED), len(regressions.rows.arms)
        cuts = own_cuts(time[censored]), own_cuts(time[used & (ending == EVENT)]), [1.0]
        order = regressions.rows.shuffled  # sums round differently in the file's order
        stays, met = Stays(np.unique(np.concatenate(cuts)), time[order], arm[order], arms), 0 * time
        levels, relative = [], np.ones((len(CAUSES), len(time), arms))
        for cause in CAUSES:
            left = used & (ending == cause)
            exits, own = stays.leaving(left[order]), used[order] * 1.0
            # A hazard's levels and its weights depend on one another. Two turns settle them.
            for _ in range(2 * left.any()):
                met[order] = stays.cumulative(rates(exits, stays.exposure(own)))
                targets = np.where(used & (met > 0), left, np.nan)
                links = regressions.predict("poisson", targets, np.log(met + 1e-12))
                relative[cause] = np.exp(links.clip(-_LARGEST_LOG_HAZARD, _LARGEST_LOG_HAZARD))
                own = used[order] * relative[cause, order, arm[order]]
            levels.append(rates(exits, stays.exposure(own)))
        return cls(outcome, stays.ends, np.array(levels), relative)

    def modelled(self, at: Array) -> Hazards:
        """(rows, arms, intervals), for the rows `at` these places."""
        hazards = self.relative[:, at, :, None] * self.levels[:, None]
        return Hazards.of(self.ends, hazards[EVENT], hazards[COMPETING])

    def at_horizon(self, at: Array, room: Array) -> tuple[Array, Array]:
        """For the rows `at` these places: `CensoredRows.risks`, and the (rows, arms) modelled ones.

        Each one's weight for censoring is at most its `room`.
        """
        model, arm = self.modelled(at), self.outcome.treatment[at].astype(int)
        own = np.arange(len(at)), arm
        censoring = self.relative[CENSORED, at, arm, None] * self.levels[CENSORED, arm]
        time, ending = (each[at] for each in self.outcome.follow_up)
        seen = CensoredRows(
            Hazards(self.ends, model.event[own], model.competing[own]),
            capped(censoring, self.ends, np.log(np.maximum(room, 1))[:, None]),
            np.ones(len(self.ends)),
            time,
            ending == EVENT,
            ending == COMPETING,
        )
        return seen.risks()[:, -1], model.risk[..., -1]
