import numpy as np
import pytest
from scipy.stats import multivariate_normal

from causalrff.common.kernels.evidence import COUPLING, RELEVANCES, minus_log_evidence
from causalrff.common.kernels.spectra import KERNELS
from tests.gradients import check_gradient


@pytest.mark.parametrize("arms", [2, 4])
@pytest.mark.parametrize("name", KERNELS)
def test_the_evidence_is_a_normal_density_and_has_its_gradient(name, arms):
    random = np.random.default_rng(0)
    linear, targets = random.standard_normal((25, 5)), random.standard_normal(25)
    owner, v = np.array([0, 1, 2, 0, 2]), np.eye(arms)[random.integers(0, arms, 25), 1:] - 0.2
    point = 0.5 * random.standard_normal(RELEVANCES + 3)

    def evidence(parameters):
        return minus_log_evidence(KERNELS[name], parameters, linear, owner, v, targets)

    check_gradient(evidence, point)
    a, s = np.exp(point[:COUPLING]), linear * np.exp(point[RELEVANCES:])[owner]
    smooth, coupled = KERNELS[name].gram(s[:, :3])[0], 1 + point[COUPLING] * v.sum(axis=1)
    baseline, effect = (c + b * s @ s.T + n * smooth for c, b, n in (a[1:4], a[4:7]))
    covariance = np.outer(coupled, coupled) * baseline + v @ v.T * effect + a[0] * np.eye(25)
    obvious = -multivariate_normal(cov=covariance).logpdf(targets) - 12.5 * np.log(2 * np.pi)
    assert evidence(point)[0] == pytest.approx(obvious)
