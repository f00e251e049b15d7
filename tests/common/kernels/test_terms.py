import numpy as np
import pytest

from causalrff.common.errors import MalformedError
from causalrff.common.kernels.inputs import VALUE, Inputs
from causalrff.common.kernels.ranks import rank_scale
from causalrff.common.kernels.terms import Factor, Shape, Term, Terms, factor_values

NONE = np.zeros(0, np.int64)
FLAGS = Inputs(np.arange(4), np.ones(4, np.int64), NONE, ())


@pytest.mark.parametrize("slopes", [True, False])
@pytest.mark.parametrize("count", [0, 1, 40])
def test_each_column_is_the_product_of_its_factors(count, slopes):
    random = np.random.default_rng(count)
    values = random.normal(size=(30, 4))
    drawn = (random.integers([0, 1], 4, (random.integers(1, 4), 2)) for _ in range(count))
    terms = Terms.of([Term.of(0, [Factor(*pair) for pair in pairs]) for pairs in drawn])
    expected = np.ones((30, count), np.float32)
    for column, term in zip(expected.T, terms.each, strict=True):
        for factor in term.factors:
            if slopes or factor.shape != Shape.SLOPE:
                column *= factor_values(factor, FLAGS, values, values).astype(np.float32)
    np.testing.assert_array_equal(terms.values(FLAGS, values, values, slopes), expected)


@pytest.mark.parametrize(
    ("place", "value"), [(0, 2), (1, 4), (2, 0), (2, Shape.SLOPE), (2, 4), (3, 1), (3, -1), (8, 9)]
)
def test_a_term_out_of_range_is_refused(place, value):
    sound = Terms.of([Term.of(1, [Factor(3, Shape.ABOVE)])] * 2)
    sound.check(FLAGS, 2)
    table = sound.table.copy()
    table[1, place] = value
    with pytest.raises(MalformedError):
        Terms(table).check(FLAGS, 2)


def test_a_row_s_bin_says_which_steps_hold():
    knots = np.array([-1.0, 0.0, 1.0])
    scale = rank_scale(knots, np.array([16, 50, 84]), 100, np.zeros(2))
    inputs = Inputs(np.arange(2), np.array([VALUE, 1]), np.array([0]), (scale,))
    covariates = np.array([[-2, 0], [-1, 1], [0.5, np.nan], [1, 1], [np.nan, 0]])
    values = inputs.values(covariates)
    bins = inputs.bins(covariates, values)
    for at, knot in [(0, 0), (0, 1), (0, 2), (1, 0)]:
        above, below = (
            factor_values(Factor(at, shape, knot), inputs, covariates, values)
            for shape in (Shape.ABOVE, Shape.BELOW)
        )
        np.testing.assert_array_equal(bins[:, at] > knot + 1, above)
        np.testing.assert_array_equal(bins[:, at] == 0, ~above & ~below)
