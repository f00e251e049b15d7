"""The account, against OpenDP's and against its definition; and the noise that it assumes."""

import math

import numpy as np
import pytest
from opendp import combinators
from scipy import integrate, stats

from benchmarks import privacy_audit
from causalrff.client.site import noise
from causalrff.common.privacy.accounting import delta_of, epsilon_of, mu_of
from causalrff.common.privacy.budget import shares
from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.private.allowed import releases_for
from causalrff.common.queries.private.census import CORRELATE, COUNT, Products, Unasked
from causalrff.simulation.memory import MemoryFederation
from tests.common.privacy.clinic import PLANS, patients, plan


def every_sd(study):
    return [
        sd
        for release in releases_for(study)
        for sd in release.noise(study).values()
        for _ in range(release.max_rounds)
    ]


@pytest.mark.parametrize("study", PLANS.values(), ids=PLANS)
def test_opendp_adds_a_whole_run_up_to_the_plans_budget(study):
    whole = combinators.make_composition([noise.mechanism(sd) for sd in every_sd(study)])
    epsilon, delta = study.privacy.epsilon, study.privacy.delta
    allowed = mu_of(epsilon, delta) ** 2 / 2
    assert allowed * (1 - 1e-5) < whole.map(float(UNIT)) <= allowed
    # OpenDP's conversion holds for any mechanism of this ρ, so it is a little looser than exact.
    theirs = combinators.make_zCDP_to_approxDP(whole).map(float(UNIT)).epsilon(delta)
    assert epsilon < theirs < 1.08 * epsilon
    spent = sum(release.share(study) * release.max_rounds for release in releases_for(study))
    assert spent == pytest.approx(1)
    assert set(shares(study)) == {release.name for release in releases_for(study)}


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
    study = plan()
    drawn = noise.with_noise(CORRELATE, study, Products(np.zeros(8000, np.int64))).products
    standard = drawn / CORRELATE.noise(study)["products"]
    assert stats.kstest(standard, "norm").pvalue > 1e-7
    assert abs(standard.std() - 1) < 0.045  # 5.7 standard errors


def test_the_studys_seed_does_not_fix_the_noise():
    study = plan()
    sites = [MemoryFederation(study, {"a": patients(study, 0, 50)}) for _ in range(2)]
    first, second = (site.ask(COUNT, {"a": Unasked()})["a"].arms for site in sites)
    assert not np.array_equal(first, second)


@pytest.mark.slow
def test_an_audit_finds_no_more_than_the_stated_epsilon():
    assert privacy_audit.audit(100).epsilon <= privacy_audit.EPSILON


@pytest.mark.slow
def test_the_audit_catches_halved_noise(monkeypatch):
    real = noise.mechanism
    monkeypatch.setattr(noise, "mechanism", lambda sd: real(sd / 2))
    assert privacy_audit.audit(220).epsilon > privacy_audit.EPSILON
