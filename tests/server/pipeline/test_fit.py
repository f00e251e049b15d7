"""The fitted heads, against slow and obvious versions of the same mathematics."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

from benchmarks.worlds import family_world
from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.models.heads import FULL, LOOSE_FOLDS, PLAIN_FOLDS
from causalrff.common.models.transfer import minimax_lower_bound
from causalrff.common.queries.designs import Design
from causalrff.common.queries.probe import PROBE, ProbeRequest
from causalrff.common.queries.rows import Rows
from causalrff.server.pipeline import fit as fitting
from causalrff.server.pipeline.factors import Transfer, feature_groups
from causalrff.server.pipeline.probe import Prior, probe
from causalrff.server.pipeline.tune import VARIANCE_CENTRES
from tests.server.pipeline.bench import session_of, untuned_heads

FREQUENCIES = 16


def design_of(heads, head, study, rows):
    """Ψ in float64, for rows with covariates and a treatment."""
    features = head.features(heads.scaling.inputs(study, rows.covariates))
    return head.design(features, rows.treatment - rows.treatment.mean())


@pytest.mark.parametrize("kernel", ["gaussian", "matern52"])
def test_one_site_with_many_features_is_an_exact_gaussian_process(kernel):
    world = family_world(0, [150], [0], inputs=2)
    session = session_of(world, model={"frequencies": 1024, "kernel": kernel})
    description, heads = untuned_heads(session)
    learned = probe(session, heads).each()
    plain = [Transfer(t.factors, np.ones_like(t.spreads), t.curvature) for t in learned]
    weights = fitting.fit(session, Prior(heads, *plain)).outcome[0, [FULL]]
    (site,), scaling = world.sites, description.scaling
    seen, new = (scaling.inputs(session.study, s.covariates) for s in (site, world.test))
    control, treated = heads.outcome.arm_scores(heads.outcome.features(new), weights, 0.5)

    a, points, v = np.exp(VARIANCE_CENTRES), np.vstack([seen, new]), site.treatment
    linear, values, v = points @ points.T, KERNELS[kernel].gram(points)[0], v - v.mean()
    baseline, effect = (c + b * linear + n * values for c, b, n in (a[:3], a[3:6]))
    covariance = baseline[:150, :150] + np.outer(v, v) * effect[:150, :150] + a[6] * np.eye(150)
    solved = np.linalg.solve(covariance, (site.outcome - site.outcome.mean()) / site.outcome.std())
    exact = effect[150:, :150] @ (v * solved)
    assert np.sqrt(np.mean((np.ravel(treated - control) - exact) ** 2)) < 0.05 * exact.std()


@pytest.mark.parametrize(
    ("binary", "index", "column"),
    [
        (False, 0, FULL),
        (False, 0, PLAIN_FOLDS.start + 1),
        (False, 0, LOOSE_FOLDS.start + 1),
        (True, 0, FULL),
        (False, 1, FULL),
    ],
    ids=["continuous", "plain fold", "loose fold", "binary", "propensity"],
)
def test_the_federated_fit_is_the_same_objective_minimised_in_one_place(binary, index, column):
    world = family_world(1, [60, 90, 400], [0, 0, 1], binary=binary)
    session = session_of(world, model={"frequencies": FREQUENCIES})
    prior = probe(session, untuned_heads(session)[1])
    fitted = fitting.fit(session, prior)
    heads, head, transfer = prior.heads, prior.heads.each()[index], prior.each()[index]

    mixing = np.empty((head.size, 3, 3))
    for group, spread in zip(feature_groups(head, FREQUENCIES), transfer.spreads, strict=True):
        factors = transfer.factors[group.table]
        spread *= 100 if group.in_baseline and column >= LOOSE_FOLDS.start else 1
        mixing[group.span] = np.sqrt(spread) * factors / np.linalg.norm(factors, axis=1)[:, None]
    chunks = [Rows(session.study, cohort).chunk(0) for cohort in world.cohorts().values()]
    designs = [design_of(heads, head, session.study, chunk) for chunk in chunks]
    pooled = np.vstack(
        [(d[:, :, None] * mixing[:, s]).reshape(len(d), -1) for s, d in enumerate(designs)]
    )
    y = np.concatenate([chunk.treatment if index else chunk.outcome for chunk in chunks])
    used = np.concatenate([(chunk.fold != 1) | (column == FULL) for chunk in chunks])

    def objective(theta):
        if binary or index:
            eta = logit(y.mean()) + pooled @ theta / y.std()
            loss, slope = np.logaddexp(0, eta) - y * eta, (expit(eta) - y) / y.std()
        else:
            residual = pooled @ theta - (y - y.mean()) / y.std()
            loss, slope = residual**2 / (2 * head.noise), residual / head.noise
        return used @ loss + theta @ theta / 2, (used * slope) @ pooled + theta

    options = {"ftol": 1e-14, "maxiter": 5000}
    theta = minimize(objective, np.zeros(3 * head.size), (), "L-BFGS-B", True, options=options).x
    central = np.einsum("fsv,fv->sf", mixing, theta.reshape(-1, 3))
    federated = (fitted.propensity if index else fitted.outcome)[:, column]
    assert fitted.converged
    for design, ours, theirs in zip(designs, federated, central, strict=True):
        gap = np.linalg.norm(design @ (ours - theirs)) / np.linalg.norm(design @ theirs)
        assert gap < (0.003 if column == FULL else 0.03)


@pytest.mark.parametrize("rows", [30, 100, 400], ids=["Woodbury", "rows", "closed form"])
def test_a_probe_is_the_site_s_own_posterior(rows):
    world = family_world(2, [rows], [0])
    session = session_of(world, model={"frequencies": FREQUENCIES})
    heads, (site,) = untuned_heads(session)[1], world.sites
    (reply,) = session.ask_all(PROBE, ProbeRequest(heads))
    design, size = design_of(heads, heads.outcome, session.study, site), heads.outcome.size
    covariance = np.linalg.inv(np.eye(size) + design.T @ design / heads.outcome.noise)
    targets = (site.outcome - site.outcome.mean()) / site.outcome.std()
    mean = covariance @ design.T @ targets / heads.outcome.noise
    np.testing.assert_allclose(reply.mean[:size], mean, atol=1e-4)
    np.testing.assert_allclose(reply.variance[:size], np.diag(covariance), atol=1e-5)


def test_threads_and_the_cache_change_no_bit_of_a_gradient():
    world = family_world(3, [5000], [0], binary=True)
    session = session_of(world, model={"frequencies": FREQUENCIES})
    heads, (cohort,) = untuned_heads(session)[1], world.cohorts().values()

    def gradient(**settings):
        design = Design(Rows(session.study, cohort, **settings), heads, 0)
        weights = np.random.default_rng(0).standard_normal((design.columns, design.head.size))
        design.loss_and_gradient(0 * weights)
        return design.loss_and_gradient(weights)[1]

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(gradient(), gradient(cache_bytes=0, pool=pool))


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    world = family_world(4, [100, 100], [0, 0])
    codes = [warning.code for warning in world.fit().results.warnings]
    monkeypatch.setattr(fitting, "MAX_FIT_ROUNDS", 2)
    assert {w.code for w in world.fit().results.warnings} - set(codes) >= {"not_converged"}


def test_the_minimax_bound_matches_a_case_worked_by_hand():
    # Four sites of 100 rows, each counting for (1 + 3 × ½)² as many; 5 covariates; B = 16.
    bound = minimax_lower_bound([100] * 4, 0.5 + 0.5 * np.eye(4), covariates=5, frequencies=16)
    assert bound == pytest.approx(np.sqrt(4 * 8 * np.log(4)) / (64 * 4 * 400 * 6.25))
