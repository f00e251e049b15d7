import numpy as np
import pytest
from scipy.optimize import minimize

from causalrff.common.models.regression import UNSHRUNK, regress

LOSSES = {
    "bernoulli": lambda links, targets: np.logaddexp(0, links) - targets * links,
    "poisson": lambda links, targets: np.exp(links) - targets * links,
}


@pytest.mark.parametrize("likelihood", LOSSES)
def test_the_fit_and_a_held_out_one_are_those_of_a_plain_optimiser(likelihood):
    random = np.random.default_rng(0)
    columns, offsets = random.normal(size=(200, 3)), random.normal(-1, 0.3, 200)
    targets = (random.random(200) < 0.3 + 0.2 * np.tanh(columns[:, 0])) * 1.0
    targets[-20:] = np.nan

    def best(at):
        def loss(weights):
            links = offsets[at] + columns[at] @ weights
            return LOSSES[likelihood](links, targets[at]).sum() + weights @ weights / 18

        return minimize(loss, np.zeros(3)).x

    fit = regress(columns, np.full(3, UNSHRUNK), likelihood, targets, offsets, None)
    assert fit.weights == pytest.approx(best(slice(180)), abs=1e-3)
    assert fit.shifts[0] == pytest.approx(best(slice(1, 180)) - best(slice(180)), rel=0.1, abs=1e-4)
    assert not fit.shifts[-20:].any()


def test_a_block_of_noise_is_shrunk_and_a_strong_one_is_not():
    random = np.random.default_rng(1)
    columns, blocks = random.normal(size=(80, 32)), np.repeat([0, 1], [2, 30])
    targets = random.normal(columns[:, :2] @ [0.6, -0.6], 0.5)
    fit = regress(columns, blocks, "gaussian", targets, np.zeros(80), None)
    assert fit.weights[:2] == pytest.approx([0.6, -0.6], abs=0.15)
    assert fit.weights[2:].std() < 0.6 * np.linalg.lstsq(columns, targets)[0][2:].std()
