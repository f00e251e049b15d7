"""A site's search of its own residuals for terms worth testing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement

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
    bins: Array  # and their `Inputs.bins`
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
        self._slopes = self._values.T[self._usable]  # (inputs, rows), as are the bins
        self._continuous = inputs.code[self._usable] == VALUE
        self._stride = 2 + max(len(inputs.knots_of(at)) for at in self._usable.tolist())
        self._squares, self._bins = self._slopes**2, sample.bins.T[self._usable]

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
        yield from self._pairs(roots)

    def _children(self, parent: Term, steps: int) -> Iterator[tuple[float, Term]]:
        """The parent times its best steps, and times its best slope."""
        column = self.column(parent)
        scores, shapes = self._step_scores(column, self._residuals, straighten=not parent.factors)
        for place in np.argsort(-scores.max(axis=1), kind="stable")[:steps]:
            knot = int(scores[place].argmax())
            factor = Factor(int(self._usable[place]), int(shapes[place, knot]), knot)
            yield scores[place, knot], parent.with_factor(factor)
        pull = self._slopes @ (column * self._weights * self._residuals)
        slopes = pull**2 / (self._squares @ (column**2 * self._weights) + 1e-9) * self._continuous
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

    def _pairs(self, roots: list[Term]) -> Iterator[tuple[float, Term]]:
        """Products of two inputs, neither of which need matter alone, for each of the `roots`."""
        medians = np.sort(self._bins, kind="stable")[:, self._bins.shape[1] // 2]
        middles = np.maximum(medians - 2, 0) * self._continuous
        above = (self._bins > middles[:, None] + 1).astype(np.float32)
        above -= above.mean(axis=1, keepdims=True)
        slopes = self._slopes.astype(np.float32) * self._continuous[:, None]
        forms = {Shape.ABOVE: (above, above**2), Shape.SLOPE: (slopes, slopes**2)}

        def factor(place: int, shape: Shape) -> Factor:
            knot = int(middles[place]) if shape == Shape.ABOVE else 0
            return Factor(int(self._usable[place]), shape, knot)

        for root in roots:
            column = self.column(root)
            pull = (column * self._weights * self._residuals).astype(np.float32)
            curvature = (column**2 * self._weights).astype(np.float32)
            for shapes in combinations_with_replacement(forms, 2):
                (left, left_squares), (right, right_squares) = map(forms.__getitem__, shapes)
                sizes = (left_squares * curvature) @ right_squares.T
                scores = ((left * pull) @ right.T).astype(float) ** 2 / (sizes + 1e-9)
                if left is right:
                    scores = np.tril(scores, -int(left is above))
                for best in np.argsort(-scores, axis=None, kind="stable")[:_PAIRS].tolist():
                    factors = list(map(factor, divmod(best, len(scores)), shapes))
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
        rows = np.flatnonzero(parent * self._weights != 0)
        bins = (self._bins if places is None else self._bins[places]).take(rows, axis=1)
        bins = bins + self._stride * np.arange(len(bins))[:, None]
        curvature = (parent**2 * self._weights)[rows]

        def above(values: Array) -> tuple[Array, Array]:
            spread = np.broadcast_to(values, bins.shape).ravel()
            sums = np.bincount(bins.ravel(), spread, len(bins) * self._stride)
            running = np.cumsum(sums.reshape(-1, self._stride)[:, :0:-1], axis=1)[:, ::-1]
            return running[:, 1:], running[:, :1]

        pull, all_pull = above((parent * self._weights * residuals)[rows])
        size, whole = above(curvature)
        share = size / (whole + 1e-9)
        variance = size * (1 - share)
        if straighten:
            slopes = self._slopes.take(rows, axis=1)
            slopes -= (slopes @ curvature / (curvature.sum() + 1e-9))[:, None]
            along = above(curvature * slopes)[0] ** 2 / (slopes**2 @ curvature + 1e-9)[:, None]
            variance -= np.minimum(along, 0.75 * variance) * self._continuous[:, None]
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
