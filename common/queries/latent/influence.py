"""Each row's bias at one site, and how each row moves the study's estimate of the bias."""

from functools import cached_property

import numpy as np

from causalrff.common.models.latent.bias import OUTCOME_TERMS, Separation, linearised
from causalrff.common.models.latent.regression import Regressions, Slopes
from causalrff.common.queries.latent.intercepts import HOME_VARIANCE
from causalrff.common.queries.latent.site import LatentSite
from causalrff.common.records import Array, triangle_size


class SiteBias:
    """The bias at a `site` under these `regressions`, in standard deviations of the outcome.

    Its parameters are the triangle of V, the treatment's weights and the outcome's, where each
    regression has its intercepts first.
    """

    def __init__(self, site: LatentSite, regressions: Regressions) -> None:
        self._site, self._noise = site, float(regressions.outcome.noise)
        self.treatment = site.treatment(regressions.treatment.weights)
        self.outcome = site.outcome(self.treatment, regressions.outcome.weights)
        k = site.measured.measurement.dimension
        self._hidden = self.outcome.weights[2 : 2 + OUTCOME_TERMS * k]
        self._first = triangle_size(k)
        # Among the weights alone:
        self._home = np.array([0, len(self.treatment.weights), len(self.treatment.weights) + 1])
        self._shared = np.delete(np.arange(self._home[1] + len(self.outcome.weights)), self._home)
        self._own = site.own_information()
        self._system = self._differentiate()

    def separation(self, index: int) -> Separation:
        """That of the chunk with this `index`."""
        return self._site.separation(self.treatment, index, self._own)

    def bias(self, index: int, apart: Separation) -> Array:
        """(rows,) for chunk `index`, whose arms are so far `apart`."""
        link, arms = self.outcome.link, np.outer([0, 1], np.ones(len(apart.chance)))
        seen = np.column_stack(
            [self._columns(index, apart, arm, arm) @ self.outcome.weights for arm in arms]
        )
        change = link.mean(seen) - apart.outcomes(link, seen, self._hidden)
        return np.asarray((change[:, 1] - change[:, 0]) / link.sd)

    @cached_property
    def slopes(self) -> Slopes:
        """Those in the shared weights, with the intercepts following them."""
        equations, bias = self._system
        home, rest = (
            self._first + self._home,
            np.append(range(self._first), self._first + self._shared),
        )
        follow = np.linalg.solve(
            equations[np.ix_(self._home, home)], equations[np.ix_(self._home, rest)]
        )
        shared = equations[self._shared]
        return Slopes(shared[:, rest] - shared[:, home] @ follow, bias[rest] - bias[home] @ follow)

    def influence(self, index: int, multipliers: Array, counted: bool) -> Array:
        """(rows,): how each row of chunk `index` moves a sum of biases, through the weights.

        The sum has these `multipliers`, and this site's own rows may be `counted` in it.
        """
        equations, bias = self._system
        by_home, every = equations[:, self._first + self._home], np.zeros(len(equations))
        every[self._shared] = multipliers
        pull = bias[self._first + self._home] * counted - multipliers @ by_home[self._shared]
        every[self._home] = np.linalg.solve(by_home[self._home].T, pull)
        gradients = [
            columns * (weights * residuals)[:, None]
            for columns, weights, residuals in self._terms(index)
        ]
        return np.asarray(np.hstack(gradients) @ every)

    def _differentiate(self) -> tuple[Array, Array]:
        """The slopes in all parameters of the regressions' gradients, and of the summed bias.

        Terms that are residuals times second derivatives have mean zero, and are left out. They
        would also be further sums of the outcomes.
        """

        def work(index: int) -> tuple[Array, ...]:
            apart, arm = self._site.separation(self.treatment, index), self._site.chunk(index).arm
            (columns, weights, _), (second, second_weights, _) = self._terms(index)
            first = np.zeros((columns.shape[1], self._first + columns.shape[1] + second.shape[1]))
            first[:, self._first : self._first + columns.shape[1]] = columns.T * weights @ columns
            own = self._prediction_slopes(index, apart, columns, arm, arm)
            equations = np.vstack([first, second.T * second_weights @ own])
            return equations, self._bias_slopes(index, self.separation(index), columns)

        equations, bias = self._site.rows.total(work)
        equations[self._home, self._first + self._home] += [1, *[1 / self._noise] * 2] / np.array(
            HOME_VARIANCE
        )
        return equations, bias

    def _terms(self, index: int) -> list[tuple[Array, Array, Array]]:
        (columns, weights, residuals), second = (
            self.treatment.terms(index),
            self.outcome.terms(index),
        )
        first = columns, weights * self._site.learns_treatment, residuals
        return [first, (second[0], second[1] / self._noise, second[2])]

    def _columns(self, index: int, apart: Separation, arm: Array, at: Array) -> Array:
        return np.hstack(self._site.outcome_columns(index, apart.position(at), arm))

    def _prediction_slopes(
        self, index: int, apart: Separation, treatment_columns: Array, arm: Array, at: Array
    ) -> Array:
        by_error, by_prediction, by_weights = apart.slopes(arm, at, self._hidden)
        by_treatment = by_prediction[:, None] * treatment_columns
        by_treatment[:, 1 : 1 + by_weights.shape[1]] += by_weights * self._site.rows.has_every_arm
        return np.hstack([by_error, by_treatment, self._columns(index, apart, arm, at)])

    def _bias_slopes(self, index: int, apart: Separation, treatment_columns: Array) -> Array:
        """The bias is (1 − e)·[μ₁(u₁) − μ₁(u₀)] + e·[μ₀(u₁) − μ₀(u₀)]."""
        link, ones, size = self.outcome.link, np.ones(len(apart.chance)), len(self.outcome.weights)
        total = np.zeros(self._first + treatment_columns.shape[1] + size)
        for arm, at in np.ndindex(2, 2):
            slopes = self._prediction_slopes(index, apart, treatment_columns, arm * ones, at * ones)
            predictions, sign = slopes[:, -size:] @ self.outcome.weights, 2 * at - 1
            share = 1 - apart.chance if arm else apart.chance
            total += sign * (share * linearised(link, predictions, ones).weights) @ slopes
            by_share = (1 - 2 * arm) * apart.chance_slope * link.mean(predictions) / link.sd
            total[self._first : -size] += sign * by_share @ treatment_columns
        return total
