"""Every average and diagnostic, against a slow version that walks the pooled rows."""

import math
import statistics
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

from causalrff.common.estimands.scores import Expected, Propensity, Score, row_scores
from causalrff.common.models.heads import FULL, LOOSE_FOLDS, PLAIN_FOLDS
from causalrff.common.models.likelihoods import treatment_loss
from causalrff.common.queries.rows import Rows
from causalrff.common.results.estimates import Contrast, Estimate
from causalrff.server.pipeline.infer import findings
from causalrff.server.pipeline.infer.contrasts import (
    contrast,
    covariance_of_sums,
    doubly_robust_means,
)
from causalrff.server.pipeline.infer.heterogeneity import cochran
from causalrff.server.pipeline.infer.sensitivity import e_value
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.training import train
from causalrff.simulation.memory import MemoryFederation
from tests.server.pipeline.studies import AGE, SMOKER, STAGE, plan, site, sites


@dataclass
class Patient:
    site: str
    x: list
    w: float
    y: float
    e: float
    plain: tuple
    loose: tuple
    effect: float = 0.0
    noise: float | None = None  # of a continuous outcome


def terms(patient, estimand, means):
    """The patient's share of the denominator, and of each arm's numerator."""
    (m0, m1), w, y = means, patient.w, patient.y
    if estimand == "att":
        e = min(patient.e, 0.98)
        return w, w * m0 + (1 - w) * (y - m0) * e / (1 - e), w * y
    e = min(max(patient.e, 0.02), 0.98)
    return 1, m0 + (1 - w) * (y - m0) / (1 - e), m1 + w * (y - m1) / e


def unseen(patient, estimand):
    """For each arm: the expected square of the patient's weight, less the actual, times noise."""
    e = min(max(patient.e, 0.02 if estimand == "ate" else 0), 0.98)
    weights = (1 / (1 - e), 1 / e) if estimand == "ate" else (e / (1 - e), 0)
    return [
        (patient.noise or mean * (1 - mean)) * (chance * weight**2 - (patient.w == arm) * weight**2)
        for arm, mean, chance, weight in zip(
            (0, 1), patient.plain, (1 - e, e), weights, strict=True
        )
    ]


MEASURES = {
    "control": (lambda a, b: a, lambda a, b: (1, 0)),
    "treated": (lambda a, b: b, lambda a, b: (0, 1)),
    "difference": (lambda a, b: b - a, lambda a, b: (-1, 1)),
    "risk_ratio": (lambda a, b: math.log(b / a), lambda a, b: (-1 / a, 1 / b)),
    "odds_ratio": (
        lambda a, b: math.log(b * (1 - a) / (a * (1 - b))),
        lambda a, b: (-1 / (a * (1 - a)), 1 / (b * (1 - b))),
    ),
}


def slow(patients, estimand, measure, chosen=lambda patient: True):
    value, slopes = MEASURES[measure]

    def arm_means(folds):
        rows = [terms(p, estimand, getattr(p, folds)) for p in patients if chosen(p)]
        size, control, treated = map(math.fsum, zip(*rows, strict=True))
        return size, control / size, treated / size

    (size, a, b), (_, *plain) = arm_means("loose"), arm_means("plain")
    influence = {}
    for patient in patients:
        share, control, treated = terms(patient, estimand, patient.loose)
        pull = slopes(a, b)[0] * (control - a * share) + slopes(a, b)[1] * (treated - b * share)
        influence.setdefault(patient.site, []).append(chosen(patient) * pull / size)
    variance = sum(len(each) * statistics.variance(each) for each in influence.values())
    missed = np.sum([unseen(p, estimand) for p in patients if chosen(p)], axis=0) / size**2
    variance += max(np.square(slopes(a, b)) @ missed, 0)
    error = math.sqrt(variance + (value(a, b) - value(*plain)) ** 2)
    treated = sum(p.w for p in patients if chosen(p))
    margin = error * stats.t.ppf(0.975, min(treated, sum(map(chosen, patients)) - treated) - 1)
    back = math.exp if "ratio" in measure else float
    return [back(value(a, b)), error, back(value(a, b) - margin), back(value(a, b) + margin)]


def numbers(found):
    return [found.estimate, found.std_error, found.ci_low, found.ci_high]


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_the_same_predictions_give_exactly_the_slow_answer(estimand):
    random, patients, products = np.random.default_rng(0), [], []
    for name in "abc":
        w, y = (random.random((2, 80)) < 0.5).astype(float)
        e = np.where(w == 1, random.uniform(0.3, 1, 80), random.uniform(0, 0.7, 80))
        e[np.flatnonzero(w)[0]], e[np.flatnonzero(1 - w)[0]] = 0.995, 0.001
        means = random.uniform(0.3, 0.7, (3, 2, 80))
        propensity = Propensity.estimated(e, 0.5)
        scores = row_scores(w, y, np.arange(80) % 5, Expected(*means), propensity, binary=True)
        products.append([scores.T @ scores])
        patients += [
            Patient(name, [], w[at], y[at], e[at], means[1, :, at], means[2, :, at])
            for at in range(80)
        ]
    products = np.array(products)
    covariance = covariance_of_sums(products, products[:, 0, Score.ONE, Score.ONE])
    arms = doubly_robust_means(products.sum(axis=0)[0], covariance.sum(axis=0)[0], estimand)
    for measure, found in contrast(arms, True, 0.0, 240):
        assert numbers(found) == pytest.approx(slow(patients, estimand, measure), rel=1e-12)


@pytest.fixture(scope="module", params=["binary", "continuous"])
def fitted(request):
    """A study's results, its patients at sites with both arms, and all its patients."""
    binary = request.param == "binary"
    study = plan(binary, subgroups=["stage"])
    # The first site has more than one chunk.
    cohorts = sites(3, binary=binary) | {"a": site(9, 2100, binary=binary)}
    cohorts["b"].covariates[:40, AGE] = cohorts["c"].covariates[:60, STAGE] = np.nan
    cohorts["d"] = replace(site(8, 30, binary=binary), treatment=np.ones(30))
    if not binary:
        cohorts = {name: replace(c, outcome=c.outcome + 1e6) for name, c in cohorts.items()}
    session = Session(study, MemoryFederation(study, cohorts), lambda stage, rounds: None)
    training = train(session)
    results = findings(session, training, training.model(session))
    everybody = [
        patient
        for index, name in enumerate(session.sites)
        for patient in walk(name, index, Rows(study, cohorts[name]), training)
    ]
    return results, [patient for patient in everybody if patient.site != "d"], everybody


def walk(name, index, rows, training):
    heads, fit = training.prior.heads, training.fit
    for chunk in map(rows.chunk, range(rows.chunks)):
        inputs = heads.scaling.inputs(rows.study, chunk.covariates)
        features = heads.outcome.features(inputs)
        scores = heads.outcome.arm_scores(features, fit.outcome[index], rows.treated_share)
        means = heads.outcome_loss(rows.study).mean(np.array(scores))
        logits = heads.propensity.features(inputs) @ fit.propensity[index].T
        chances = treatment_loss(heads.scaling).mean(logits)
        own = means[chunk.treatment.astype(int), range(len(inputs)), LOOSE_FOLDS.start + chunk.fold]
        noise = None if rows.study.outcome.type == "binary" else np.mean((chunk.outcome - own) ** 2)
        for at, fold in enumerate(chunk.fold):
            plain, loose = PLAIN_FOLDS.start + fold, LOOSE_FOLDS.start + fold
            seen = chunk.covariates[at], chunk.treatment[at], chunk.outcome[at]
            effect = means[1, at, FULL] - means[0, at, FULL]
            held_out = chances[at, plain], means[:, at, plain], means[:, at, loose]
            yield Patient(name, *seen, *held_out, effect, noise)


def near(expected):
    """A site's features are single-precision, and these are double."""
    return pytest.approx(expected, abs=2e-5, rel=0)


def test_a_whole_study_gives_the_slow_averages(fitted):
    results, patients, _ = fitted
    for estimand in ("ate", "att"):
        for measure, found in results.contrasts[estimand]:
            if found is not None:
                assert numbers(found) == near(slow(patients, estimand, measure))
    assert results.effects["doubly_robust"] == results.contrasts["ate"].difference
    assert results.effects["doubly_robust"].rows == len(patients)


def test_sites_and_subgroups_give_the_slow_averages(fitted):
    results, patients, _ = fitted
    own, others = ([p for p in patients if (p.site == "b") == same] for same in (True, False))
    found = results.site_effects["b"]["doubly_robust"], results.between_sites.leaving_out["b"]
    for each, rows in zip(found, (own, others), strict=True):
        assert numbers(each) == near(slow(rows, "ate", "difference"))
        assert each.rows == len(rows)
    groups = {group.level: group.effects["doubly_robust"] for group in results.subgroups}
    second = slow(patients, "ate", "difference", lambda patient: bool(patient.x[STAGE] == 1))
    lacking = slow(patients, "ate", "difference", lambda patient: math.isnan(patient.x[STAGE]))
    assert (numbers(groups["II"]), numbers(groups[None])) == (near(second), near(lacking))


def test_the_crude_and_the_models_averages_cover_every_row(fitted):
    results, _, everybody = fitted
    control, treated = ([p.y for p in everybody if p.w == arm] for arm in (0, 1))
    gap, crude = np.mean(treated) - np.mean(control), results.effects["crude"]
    error = gap / stats.ttest_ind(treated, control, equal_var=False).statistic
    assert [crude.estimate, crude.std_error] == pytest.approx([gap, error], rel=1e-8)
    assert results.effects["causalrff"].estimate == near(np.mean([p.effect for p in everybody]))
    assert crude.rows == results.effects["causalrff"].rows == len(everybody)


def test_the_baseline_table_is_that_of_the_pooled_rows(fitted):
    results, _, everybody = fitted
    lines = {(line.covariate, line.level or line.kind): line for line in results.baseline}
    for arm, name in enumerate(("control", "treated")):
        x = np.array([patient.x for patient in everybody if patient.w == arm])
        age = getattr(lines["age", "continuous"], name)
        expected = [np.nanmean(x[:, AGE]), np.nanstd(x[:, AGE], ddof=1)]
        assert [age.mean, age.sd] == pytest.approx(expected, rel=1e-12)
        keys = [("stage", "I"), ("stage", "III"), ("stage", "missing"), ("smoker", "yes")]
        counted = [x[:, STAGE] == 0, x[:, STAGE] == 2, np.isnan(x[:, STAGE]), x[:, SMOKER] == 1]
        assert [getattr(lines[key], name).count for key in keys] == [c.sum() for c in counted]
    assert [(gaps.covariate, gaps.rows) for gaps in results.missing] == [("age", 40), ("stage", 60)]


def test_balance_and_overlap_are_those_of_the_pooled_rows(fitted):
    results, patients, everybody = fitted
    x, w, e = (np.array([getattr(p, key) for p in patients]) for key in "xwe")
    weights = 1 / np.where(w == 1, e, 1 - e).clip(0.02, 0.98)
    pooled_age = np.nanmean([patient.x[AGE] for patient in everybody])
    lines = {(line.covariate, line.level or line.kind): line for line in results.balance}
    for key, values, ddof in [
        (("age", "continuous"), x[:, AGE], 1),
        (("age", "missing"), np.isnan(x[:, AGE]) * 1.0, 0),
        (("smoker", "yes"), x[:, SMOKER], 0),
    ]:
        sd = np.sqrt(np.mean([np.nanvar(values[w == arm], ddof=ddof) for arm in (0, 1)]))
        filled = np.nan_to_num(values, nan=pooled_age)
        expected = [
            (np.average(filled, weights=by * w) - np.average(filled, weights=by * (1 - w))) / sd
            for by in (1, weights)
        ]
        assert [lines[key].before, lines[key].after] == near(expected)
    assert lines["age", "continuous"].before > 0.5 > 0.1 > lines["age", "continuous"].after

    overlap, treated = results.overlap, weights[w == 1]
    assert overlap.treated.effective_rows == pytest.approx(sum(treated) ** 2 / sum(treated**2))
    assert overlap.histogram["control"] == np.histogram(e[w == 0], 20, (0, 1))[0].tolist()
    percentiles = np.quantile(e[w == 1], [0.1, 0.5, 0.9])
    assert overlap.treated.propensity == pytest.approx(percentiles, abs=0.01)
    pairs = np.mean(e[w == 1, None] > e[w == 0])
    assert overlap.c_statistic == pytest.approx(pairs, abs=0.01)


def test_cochrans_q_by_hand():
    effects = [Estimate(estimate=m, ci_low=m - 1.96, ci_high=m + 1.96) for m in (0, 2, 4)]
    found = cochran([*effects, Estimate(estimate=99)])
    assert (found.sites, found.q, found.i_squared) == pytest.approx((3, 8, 0.75))
    assert found.p_value == pytest.approx(math.exp(-4))


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [((2, 1.125, 3), (2 + 2**0.5, 1.5)), ((0.5, 0.2, 1.1), (2 + 2**0.5, 1))],
)
def test_the_e_value_by_hand(ratio, expected):
    risk_ratio = Estimate(**dict(zip(("estimate", "ci_low", "ci_high"), ratio, strict=True)))
    blank = Estimate()
    both = Contrast(control=blank, treated=blank, difference=blank, risk_ratio=risk_ratio)
    found = e_value(both, 0.5)
    assert (found.estimate, found.interval) == pytest.approx(expected)
