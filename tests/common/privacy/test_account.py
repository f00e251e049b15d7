"""The account, against OpenDP's and against its definition; and the noise that it assumes."""

import math

import numpy as np
import pytest
from opendp import combinators
from scipy import integrate, stats

from benchmarks import privacy_audit
from causalrff.client.site import noise
from causalrff.common.privacy.accounting import delta_of, epsilon_of, mu_of
from causalrff.common.privacy.budget import split
from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.describe import Moments
from causalrff.simulation.memory import MemoryFederation
from tests.common.privacy.clinic import PLANS, patients, plan
from tests.common.queries.noisy.test_sensitivity import real_requests


def every_sd(study, name="latent"):
    return [
        sd
        for query in queries_for(study).values()
        for sd in query.noise(study, real_requests(name)[query.name]).values()
        for _ in range(query.max_rounds)
    ]


@pytest.mark.parametrize("name", PLANS)
def test_opendp_adds_a_whole_run_up_to_the_plans_budget(name):
    study = PLANS[name]
    whole = combinators.make_composition([noise.mechanism(sd) for sd in every_sd(study, name)])
    epsilon, delta = study.privacy.epsilon, study.privacy.delta
    allowed = mu_of(epsilon, delta) ** 2 / 2
    assert allowed * (1 - 1e-5) < whole.map(float(UNIT)) <= allowed
    # OpenDP's conversion holds for any mechanism of this ρ, so it is a little looser than exact.
    theirs = combinators.make_zCDP_to_approxDP(whole).map(float(UNIT)).epsilon(delta)
    assert epsilon < theirs < 1.08 * epsilon
    spent = sum(query.share(study) * query.max_rounds for query in queries_for(study).values())
    assert spent == pytest.approx(1)
    assert sum(split(study).values()) == pytest.approx(1)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-5), (1, 1e-6), (3, 1e-9), (20, 1e-6)])
def test_delta_is_the_mass_by_which_one_gaussian_exceeds_the_other(epsilon, delta):
    mu = mu_of(epsilon, delta)

    def excess(x):
        return stats.norm.pdf(x, mu) - math.exp(epsilon) * stats.norm.pdf(x)

    start = epsilon / mu + mu / 2
    assert integrate.quad(excess, start, start + 12, epsabs=0)[0] == pytest.approx(delta, rel=1e-6)
    assert epsilon_of(mu, delta) == pytest.approx(epsilon)


@pytest.mark.parametrize("epsilon", [0.001, 1, 1e9])
@pytest.mark.parametrize("delta", [1e-300, 1e-6, 0.99])
def test_extreme_budgets_err_on_the_safe_side(epsilon, delta):
    assert delta_of(mu_of(epsilon, delta), epsilon) <= delta
    assert max(every_sd(plan(epsilon, delta))) * UNIT * 10 < 2**63


def test_the_noise_is_normal_and_of_the_stated_size():
    standard = noise.with_noise(Moments(np.zeros(8000, np.int64)), {"products": 7.0}).products / 7
    assert stats.kstest(standard, "norm").pvalue > 1e-7
    assert abs(standard.std() - 1) < 0.045  # 5.7 standard errors


def test_an_array_without_noise_does_not_leave():
    assert not noise.with_noise(Moments(np.ones(3, np.int64)), {}).products.any()


def test_the_studys_seed_does_not_fix_the_noise():
    study = plan()
    census = queries_for(study)["census"]
    sites = [MemoryFederation(study, {"a": patients(study, 0, 50)}) for _ in range(2)]
    first, second = (site.ask(census, {"a": Unasked()})["a"].arms for site in sites)
    assert not np.array_equal(first, second)


@pytest.mark.slow
def test_an_audit_finds_no_more_than_the_stated_epsilon():
    assert privacy_audit.audit(100).epsilon <= privacy_audit.EPSILON


@pytest.mark.slow
@pytest.mark.long
def test_the_audit_catches_halved_noise(monkeypatch):
    real = noise.mechanism
    monkeypatch.setattr(noise, "mechanism", lambda sd: real(sd / 2))
    assert privacy_audit.audit(220).epsilon > privacy_audit.EPSILON
