"""Every hand-written gradient, against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from benchmarks.worlds import family_world, proxy_world
from causalrff.common.kernels.evidence import minus_log_evidence
from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.models.heads import LEARNED_FREQUENCIES
from causalrff.common.models.latent.elbo import row_terms
from causalrff.common.models.likelihoods import GaussianLoss, LogisticLoss
from causalrff.common.queries.designs import Design
from causalrff.common.queries.refine import RefineRequest, wave_gradients
from causalrff.common.queries.rows import Rows
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.factors import Group, TransferEvidence, feature_groups
from causalrff.server.pipeline.fit import HeadObjective
from causalrff.server.pipeline.latent import LatentObjective, build_network
from causalrff.server.pipeline.probe import probe
from causalrff.server.pipeline.refine import WaveObjective
from tests.server.pipeline.bench import check_gradient, session_of, spans_of, untuned_heads

LOSSES = [GaussianLoss(0.3, 2.0, 0.4), LogisticLoss(0.2)]
SMALL = {"frequencies": 8}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("loss", LOSSES)
def test_pointwise_losses(loss, random):
    targets = loss.targets(random.integers(0, 2, 12).astype(float))

    def total(scores):
        values, slopes = loss(scores, targets)
        return values.sum(), slopes

    check_gradient(total, np.append(random.standard_normal(10), [-400, 400]), step=1e-4)


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_evidence(name, random):
    inputs, (contrast, targets) = random.standard_normal((25, 3)), random.standard_normal((2, 25))
    point = 0.5 * random.standard_normal(10)

    def evidence(parameters):
        return minus_log_evidence(KERNELS[name], parameters, inputs, contrast, targets)

    check_gradient(evidence, point)
    a, t = np.exp(point[:7]), inputs * np.exp(point[7:])
    baseline, effect = (
        c + b * t @ t.T + n * KERNELS[name].gram(t)[0] for c, b, n in (a[:3], a[3:6])
    )
    covariance = baseline + np.outer(contrast, contrast) * effect + a[6] * np.eye(25)
    obvious = -multivariate_normal(cov=covariance).logpdf(targets) - 12.5 * np.log(2 * np.pi)
    assert evidence(point)[0] == pytest.approx(obvious)


@pytest.mark.parametrize("sites", [1, 4, 45], ids=["alone", "pairwise", "shared"])
@pytest.mark.parametrize("transfer", ["learned", "pooled", "none"])
def test_transfer_evidence(sites, transfer, random):
    groups = [Group(slice(0, 1), True, True), Group(slice(1, 9), True, False)]
    mean, variance = 0.5 * random.standard_normal((sites, 9)), random.uniform(0.1, 1, (sites, 9))
    evidence = TransferEvidence(groups, mean, variance, transfer)
    check_gradient(evidence, random.standard_normal(len(evidence.centre)))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_site_s_waves(loss, random):
    scaling = describe(session_of(family_world(0, [30], [0], inputs=3))).scaling
    shapes = [(2, 4), (2, 3, LEARNED_FREQUENCIES), (2, 2 * LEARNED_FREQUENCIES)]
    start = [0.3 * random.standard_normal(shape) for shape in shapes]
    table = np.hstack([random.integers(0, 2, (30, 2)), random.standard_normal((30, 4))])

    def total(point):
        parts = [point[span].reshape(s) for span, s in zip(spans_of(start), shapes, strict=True)]
        value, *gradients, _ = wave_gradients(loss, RefineRequest(scaling, *parts), table)
        return value, np.concatenate([gradient.ravel() for gradient in gradients])

    check_gradient(total, np.concatenate([part.ravel() for part in start]))


def test_the_federation_s_waves(random):
    session = session_of(family_world(0, [200, 100], [0, 1], inputs=3, correlation=0.5))
    objective = WaveObjective(session, describe(session), noise=0.5)
    point = objective.start(random)
    point += random.standard_normal(point.shape)
    spans = spans_of([np.empty(size) for size in (8, 16, 72, 48)])
    assert spans[-1].stop == point.size
    # Sites work in float32, hence the longer step.
    check_gradient(lambda at: objective(at, 0.7), point, step=0.03, tolerance=0.01, spans=spans)


@pytest.mark.parametrize(
    ("rows", "binary", "head"),
    [(40, False, 0), (400, False, 0), (40, True, 0), (40, False, 1)],
    ids=["rows", "closed form", "binary", "propensity"],
)
def test_a_site_s_head(rows, binary, head, random):
    world = family_world(0, [rows], [0], binary=binary)
    session = session_of(world, model=SMALL)
    cohort = world.cohorts()[world.names[0]]
    design = Design(Rows(session.study, cohort), untuned_heads(session)[1], head)

    def total(weights):
        losses, gradient = design.loss_and_gradient(weights)
        return losses.sum(), gradient

    point = 0.1 * random.standard_normal((design.columns, design.head.size))
    check_gradient(total, point, step=0.02, tolerance=0.01, spans=spans_of(point))


def test_the_federation_s_head(random):
    session = session_of(family_world(0, [40] * 3, [0, 0, 1]), model=SMALL)
    prior = probe(session, untuned_heads(session)[1])
    groups = feature_groups(prior.heads.outcome, SMALL["frequencies"])
    objective = HeadObjective(groups, prior.outcome, 12, random)
    pull = random.standard_normal((3, 12, prior.heads.outcome.size))

    def total(point):
        weights = objective.weights(point)
        losses, gradient = objective.total(point, list(np.sum(pull * weights, axis=2)), list(pull))
        return losses.sum(), gradient

    point = random.standard_normal(objective.descent().trial.shape)
    check_gradient(total, point, step=0.1, tolerance=1e-4, spans=spans_of(point))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("confounders", [0, 2])
def test_the_evidence_lower_bound(binary, confounders, random):
    world = proxy_world(0, [30], confounders=confounders, binary=binary)
    (site,) = world.sites
    site.covariates[:, 0] = site.covariates[:, 0] > 0
    site.covariates[:5, 1] = np.nan
    world = replace(world, covariates=[{"type": "binary"}, *world.covariates[1:]])
    session = session_of(world, "latent", model={"latent_dim": 2})
    network, centre = build_network(session, describe(session))
    rows = network.observe(session.study, site.covariates, site.treatment, site.outcome, 0.4)
    noise, row_weights = random.standard_normal((30, 2)), random.exponential(size=30)
    check_gradient(
        lambda flat: row_terms(network, network.unpack(flat), rows, noise).total(row_weights),
        centre + 0.2 * random.standard_normal(network.size),
        spans=spans_of(vars(network.unpack(centre)).values()),
    )


def test_the_federation_s_latent_model(random):
    session = session_of(proxy_world(0, [20] * 3), "latent")
    network, centre = build_network(session, describe(session))
    factors = np.array([[1, 0.9, 0.1], [0.9, 1, 0.4], [0.1, 0.4, 1]])
    objective = LatentObjective(session, network, np.arange(3.0), centre, factors)
    theta = 0.1 * random.standard_normal((1, 3, network.size))
    local = np.tile(objective.local, 3)

    def total(point):
        loss, gradient = objective(point, 0)
        return loss[0], gradient

    check_gradient(total, theta, step=0.02, tolerance=0.01, spans=[local, ~local])
