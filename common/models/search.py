"""A site's search of its own residuals for terms worth testing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.inputs import VALUE, Inputs
from causalrff.common.kernels.terms import MOST_FACTORS, Factor, Shape, Term, factor_values
from causalrff.common.records import Array

_PAIRS = 2  # of each kind and part that are followed up
_ROOT_STEPS = 3  # on different inputs, for each part


@dataclass(frozen=True)
class Residuals:
    """Some rows, and what a model leaves of them."""

    covariates: Array
    values: Array  # their `Inputs.values`
    arm: Array
    curvature: Array  # of the loss, for unit noise
    residuals: Array  # the responses less the model's predictions


class TermSearch:
    """Scores terms by z², the square of their correlation with what a model leaves.

    Args:
        inputs: All the inputs.
        usable: (inputs,): those that a term may have.
        sample: The rows to search.
        contrasts: (rows, parts): what each part's terms are multiplied by.
    """

    def __init__(self, inputs: Inputs, usable: Array, sample: Residuals, contrasts: Array) -> None:
        covariates = np.asfortranarray(sample.covariates)
        self._inputs, self._usable, self._covariates = inputs, np.flatnonzero(usable), covariates
        self._contrasts, self._values = contrasts, np.asfortranarray(sample.values)
        self._weights, self._residuals = sample.curvature, sample.residuals
        self._slopes = np.ascontiguousarray(self._values[:, self._usable])
        self._continuous = inputs.code[self._usable] == VALUE
        self._stride = 2 + max(len(inputs.knots_of(at)) for at in self._usable.tolist())
        # Bin 0 is for a missing value, and bin k + 1 for those from knot k − 1 up to knot k.
        self._bins = np.empty(self._slopes.shape, np.intp)
        for place, at in enumerate(self._usable.tolist()):
            column = (
                covariates[:, inputs.covariate[at]]
                if self._continuous[place]
                else self._values[:, at]
            )
            found = 1 + np.searchsorted(inputs.knots_of(at), column, "right")
            self._bins[:, place] = place * self._stride + np.where(np.isnan(column), 0, found)

    def column(self, term: Term) -> Array:
        """(rows,): the values of a `term`, with its part's contrast."""
        found = self._contrasts[:, term.part].astype(np.float64)
        for factor in term.factors:
            found = found * factor_values(factor, self._inputs, self._covariates, self._values)
        return found

    def candidates(self, present: Mapping[Term, float]) -> Iterator[tuple[float, Term]]:
        """Terms with their z², some more than once, beside those `present` with their weights."""
        roots = [Term(part, ()) for part in range(self._contrasts.shape[1])]
        parents = dict.fromkeys(roots)
        for term, weight in present.items():
            parents |= dict.fromkeys([term, *term.parts(), *_complements(term)])
            yield from self._moves(term, weight)
        for parent in parents:
            if len(parent.factors) < MOST_FACTORS:
                yield from self._children(parent, 1 if parent.factors else _ROOT_STEPS)
        for root in roots:
            yield from self._pairs(root)

    def _children(self, parent: Term, steps: int) -> Iterator[tuple[float, Term]]:
        """The parent times its best steps, and times its best slope."""
        column = self.column(parent)
        scores, shapes = self._step_scores(column, self._residuals, straighten=not parent.factors)
        for place in np.argsort(-scores.max(axis=1), kind="stable")[:steps]:
            knot = int(scores[place].argmax())
            factor = Factor(int(self._usable[place]), int(shapes[place, knot]), knot)
            yield scores[place, knot], parent.with_factor(factor)
        pull = (column * self._weights * self._residuals) @ self._slopes
        slopes = pull**2 / (column**2 * self._weights @ self._slopes**2 + 1e-9) * self._continuous
        yield (
            slopes.max(),
            parent.with_factor(Factor(int(self._usable[slopes.argmax()]), Shape.SLOPE)),
        )

    def _moves(self, term: Term, weight: float) -> Iterator[tuple[float, Term]]:
        """The term with one step moved to where it fits best, and how much better that is."""
        residuals = self._residuals + weight * self.column(term)
        for at, factor in enumerate(term.factors):
            if factor.shape != Shape.SLOPE:
                scores = self._knot_scores(term.without(at), factor, residuals)
                moved = term.without(at).with_factor(factor._replace(knot=int(scores.argmax())))
                yield scores.max() - scores[factor.knot], moved

    def _pairs(self, root: Term) -> Iterator[tuple[float, Term]]:
        """Products of two inputs, neither of which need matter alone."""
        column, bins = self.column(root), self._bins % self._stride
        middles = np.maximum(np.sort(bins, axis=0)[len(bins) // 2] - 1 - self._continuous, 0)
        middles = np.where(self._continuous, middles, 0)
        above = bins > middles + 1
        forms = {
            Shape.ABOVE: above - above.mean(axis=0),
            Shape.SLOPE: self._slopes * self._continuous,
        }
        pull, curvature = column * self._weights * self._residuals, column**2 * self._weights
        for first, second in ((Shape.ABOVE,) * 2, (Shape.ABOVE, Shape.SLOPE), (Shape.SLOPE,) * 2):
            left, right = forms[first], forms[second]
            scores = ((left.T * pull) @ right) ** 2 / ((left.T**2 * curvature) @ right**2 + 1e-9)
            if first == second:
                scores = np.tril(scores, -int(first == Shape.ABOVE))
            for best in np.argsort(-scores, axis=None, kind="stable")[:_PAIRS]:
                factors = [
                    Factor(
                        int(self._usable[place]),
                        shape,
                        int(middles[place]) * (shape == Shape.ABOVE),
                    )
                    for place, shape in zip(divmod(best, len(scores)), (first, second), strict=True)
                ]
                yield scores.flat[best], self._polished(root.part, factors)

    def _polished(self, part: int, factors: list[Factor]) -> Term:
        """A pair with each step in turn given its best side and knot."""
        for at in (0, 1, 0):
            if factors[at].shape != Shape.SLOPE:
                place = int(np.searchsorted(self._usable, factors[at].input))
                other = self.column(Term(part, (factors[1 - at],)))
                scores, shapes = self._step_scores(other, self._residuals, [place])
                knot = int(scores[0].argmax())
                factors[at] = Factor(factors[at].input, int(shapes[0, knot]), knot)
        return Term.of(part, factors)

    def _knot_scores(self, parent: Term, factor: Factor, residuals: Array) -> Array:
        place = int(np.searchsorted(self._usable, factor.input))
        return np.asarray(self._step_scores(self.column(parent), residuals, [place])[0][0])

    def _step_scores(
        self,
        parent: Array,
        residuals: Array,
        places: list[int] | None = None,
        straighten: bool = False,
    ) -> tuple[Array, Array]:
        """(inputs, knots) twice: the z² of a step within the parent, and its better side.

        With `straighten`, only the part of a step that the input's own slope lacks is counted.
        """
        rows = np.flatnonzero(parent * self._weights)
        chosen = slice(None) if places is None else places
        bins, curvature = self._bins[rows][:, chosen], (parent**2 * self._weights)[rows]

        def above(values: Array) -> tuple[Array, Array]:
            spread = np.broadcast_to(values, bins.shape).ravel()
            sums = np.bincount(bins.ravel(), spread, len(self._usable) * self._stride)
            running = np.cumsum(sums.reshape(-1, self._stride)[chosen, :0:-1], axis=1)[:, ::-1]
            return running[:, 1:], running[:, :1]

        pull, all_pull = above((parent * self._weights * residuals)[rows, None])
        size, whole = above(curvature[:, None])
        share = size / (whole + 1e-9)
        variance = size * (1 - share)
        if straighten:
            slopes = self._slopes[rows] - curvature @ self._slopes[rows] / (curvature.sum() + 1e-9)
            along = (
                above(curvature[:, None] * slopes)[0] ** 2 / (curvature @ slopes**2 + 1e-9)[:, None]
            )
            variance = np.where(
                self._continuous[:, None], np.maximum(variance - along, variance / 4), variance
            )
        scores = np.where(
            variance > 1e-6 * whole, (pull - share * all_pull) ** 2 / (variance + 1e-9), 0
        )
        if straighten:
            scores = np.maximum(
                scores, _jump_scores(pull, size, all_pull, whole) * self._continuous[:, None]
            )
        upper = pull**2 * (whole - size) >= (all_pull - pull) ** 2 * size
        return scores, np.where(upper | straighten, Shape.ABOVE, Shape.BELOW)


def _jump_scores(pull: Array, size: Array, all_pull: Array, whole: Array) -> Array:
    """(inputs, knots): the z² of the two bins above a knot, less the two below.

    Fourier features can follow a large step so closely that only a ripple at the knot is left.
    The arguments are the sums above each knot, and over all the rows.
    """

    def sides(above: Array, total: Array) -> tuple[Array, Array]:
        padded = np.hstack([total, total, above, 0 * total, 0 * total])
        return above - padded[:, 4:], padded[:, :-4] - above

    (upper, lower), (first, second) = sides(pull, all_pull), sides(size, whole)
    variance = first * second * (first + second)
    return np.where(variance > 1e-6, (upper * second - lower * first) ** 2 / (variance + 1e-9), 0)


def _complements(term: Term) -> Iterator[Term]:
    """The term with one of its steps turned round."""
    for at, factor in enumerate(term.factors):
        if factor.shape != Shape.SLOPE:
            turned = Shape.ABOVE if factor.shape == Shape.BELOW else Shape.BELOW
            yield term.without(at).with_factor(factor._replace(shape=int(turned)))
