"""Every average and diagnostic, against a slow version that walks the pooled rows."""

import math
import statistics
from dataclasses import astuple, dataclass, replace

import numpy as np
import pytest
from scipy import stats

from causalrff.common.estimands.scores import ESTIMANDS, Estimand
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import ScoredSite, outcome_units
from tests.server.pipeline.overheard import Overheard
from tests.server.pipeline.studies import AGE, SMOKER, STAGE, WEIGHT, holds, plan, run, site, sites


@dataclass
class Patient:
    site: str
    unit: int
    x: list
    w: int
    y: float
    e: float
    means: tuple
    recorded: tuple
    effect: float
    errors: tuple  # of the mean outcome, and of the two probabilities' logits


def terms(patient, estimand):
    """The patient's share of the denominator, and of each arm's numerator."""
    share, tilt = (patient.w, patient.e) if estimand == "att" else (1, 1)
    found = [share * mean for mean in patient.means]
    if not math.isnan(patient.y):
        seen = (patient.e if patient.w else 1 - patient.e) * patient.recorded[patient.w]
        found[patient.w] += min(tilt / seen, 50) * (patient.y - patient.means[patient.w])
    return share, *found


def bias(patient, estimand):
    """The outcome model's error times the weight's, which pushes each arm away from the other."""
    if math.isnan(patient.y):
        return 0
    own, recorded = patient.e if patient.w else 1 - patient.e, patient.recorded[patient.w]
    tilt, slope = (patient.e, 1 - patient.w) if estimand == "att" else (1, 1 - own)
    relative = math.hypot(slope * patient.errors[1], (1 - recorded) * patient.errors[2])
    return (2 * patient.w - 1) * min(tilt / own / recorded, 50) * relative * patient.errors[0]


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
    rows = [terms(patient, estimand) for patient in patients if chosen(patient)]
    size, a, b = map(math.fsum, zip(*rows, strict=True))
    a, b, influence = a / size, b / size, {}
    for patient in patients:
        share, control, treated = terms(patient, estimand)
        pull = slopes(a, b)[0] * (control - a * share) + slopes(a, b)[1] * (treated - b * share)
        units = influence.setdefault(patient.site, {})
        units[patient.unit] = units.get(patient.unit, 0) + chosen(patient) * pull / size
    variance = sum(len(u) * statistics.variance(u.values()) for u in influence.values())
    left = sum(slopes(a, b)[p.w] * bias(p, estimand) for p in patients if chosen(p)) / size
    error = math.sqrt(variance + left**2 / 3)
    seen = [p for p in patients if chosen(p) and not math.isnan(p.y)]
    fewest = min(len({(p.site, p.unit) for p in seen if p.w == arm}) for arm in (0, 1))
    margin = error * stats.t.ppf(0.975, fewest - 1)
    back = math.exp if "ratio" in measure else float
    return [back(value(a, b)), error, back(value(a, b) - margin), back(value(a, b) + margin)]


def numbers(found):
    return [found.estimate, found.std_error, found.ci_low, found.ci_high]


def near(expected):
    """A site keeps its predictions in single precision, and these are double."""
    return pytest.approx(expected, abs=2e-6, rel=0)


@pytest.fixture(scope="module", params=["binary", "continuous", "clustered"])
def fitted(request):
    """A study's results, its patients at sites with both arms, and all its patients."""
    binary, keys = request.param == "binary", {}
    # The first site has more than one chunk.
    cohorts = sites(3, binary=binary) | {"a": site(9, 2100, binary=binary)}
    cohorts["b"].covariates[:40, WEIGHT] = cohorts["c"].covariates[:60, STAGE] = np.nan
    cohorts["a"].outcome[:150] = np.nan
    cohorts["d"] = replace(site(8, 30, binary=binary), treatment=np.ones(30))
    if not binary:
        cohorts = {name: replace(c, outcome=c.outcome + 1e6) for name, c in cohorts.items()}
    if request.param == "clustered":
        keys = {"cluster": "ward"}
        cohorts = {
            n: replace(c, cluster=np.arange(len(c.outcome)) % 23) for n, c in cohorts.items()
        }
    heard = Overheard(plan(binary, subgroups=["stage"], **keys), cohorts).run()
    everybody = [
        patient
        for name, asked in heard.requests["score"].items()
        for patient in walk(Rows(heard.study, cohorts[name], name), asked.final)
    ]
    return heard.results, [patient for patient in everybody if patient.site != "d"], everybody


def walk(rows, final):
    models, cohort = final.at_home(rows), rows.cohort
    for chunk in map(rows.chunk, range(rows.chunks)):
        means = {
            name: model.likelihood.mean(np.array(model.held_out(chunk.index)))
            for name, model in models.items()
        }
        errors = ScoredSite(rows, final, np.zeros(4)).chunk(chunk.index).errors
        errors = np.transpose(astuple(errors)) * [
            outcome_units(final.group.kernels.layout)[1],
            1,
            1,
        ]
        for at, place in enumerate(chunk.at):
            unit = place if cohort.cluster is None else cohort.cluster[place]
            seen = chunk.covariates[at], int(chunk.treatment[at]), chunk.outcome[at]
            recorded = means["recorded"][0, at] if np.isnan(cohort.outcome).any() else (1, 1)
            held_out = means["propensity"][0, at, 0], means["outcome"][0, at], recorded
            effect = np.diff(means["outcome"][1, at])[0]
            yield Patient(rows.site, unit, *seen, *held_out, effect, errors[at])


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


def test_the_subgroups_test_is_the_slow_score_test_within_sites(fitted):
    results, patients, _ = fitted
    units = {}
    for name in "abc":
        own = [p for p in patients if p.site == name and not math.isnan(p.x[STAGE])]
        scores = np.array([np.diff(terms(p, "ate"))[1] for p in own])
        levels = np.array([[p.x[STAGE] == 1, p.x[STAGE] == 2] for p in own], float)
        products = (levels - levels.mean(axis=0)) * (scores - scores.mean())[:, None]
        for patient, product in zip(own, products, strict=True):
            units[name, patient.unit] = units.get((name, patient.unit), 0) + product
    units = np.array(list(units.values()))
    statistic = units.sum(axis=0) @ np.linalg.solve(units.T @ units, units.sum(axis=0))
    assert results.subgroups[0].interaction_p == pytest.approx(stats.chi2.sf(statistic, 2), 1e-4)


def test_the_crude_and_the_models_averages_cover_every_row(fitted):
    results, _, everybody = fitted
    seen, crude = [p for p in everybody if not math.isnan(p.y)], results.effects["crude"]
    control, treated = ([p.y for p in seen if p.w == arm] for arm in (0, 1))
    assert crude.estimate == pytest.approx(np.mean(treated) - np.mean(control), rel=1e-8)
    if not results.study.cluster:
        welch = stats.ttest_ind(treated, control, equal_var=False).confidence_interval()
        assert [crude.ci_low, crude.ci_high] == pytest.approx(list(welch), rel=1e-8)
    assert results.effects["causalrff"].estimate == near(np.mean([p.effect for p in everybody]))
    assert (crude.rows, results.effects["causalrff"].rows) == (len(seen), len(everybody))


def test_the_baseline_table_is_that_of_the_pooled_rows(fitted):
    results, _, everybody = fitted
    lines = {(line.covariate, line.level or line.kind): line for line in results.baseline}
    for arm, name in enumerate(("control", "treated")):
        x = np.array([patient.x for patient in everybody if patient.w == arm])
        weight = getattr(lines["weight", "continuous"], name)
        expected = [np.nanmean(x[:, WEIGHT]), np.nanstd(x[:, WEIGHT], ddof=1)]
        assert [weight.mean, weight.sd] == pytest.approx(expected, rel=1e-12)
        keys = [("stage", "I"), ("stage", "III"), ("stage", "missing"), ("smoker", "yes")]
        counted = [x[:, STAGE] == 0, x[:, STAGE] == 2, np.isnan(x[:, STAGE]), x[:, SMOKER] == 1]
        assert [getattr(lines[key], name).count for key in keys] == [c.sum() for c in counted]
        lost = sum(math.isnan(patient.y) for patient in everybody if patient.w == arm)
        assert results.missing_outcomes[name].sites == {"a": lost, "b": 0, "c": 0, "d": 0}
        assert results.missing_outcomes[name].share == lost / len(x)
    assert [(each.covariate, each.rows) for each in results.missing] == [
        ("stage", 60),
        ("weight", 40),
    ]


def test_balance_and_overlap_are_those_of_the_pooled_rows(fitted):
    results, patients, everybody = fitted
    x, w, e = (np.array([getattr(p, key) for p in patients]) for key in "xwe")
    weights = 1 / np.where(w == 1, e, 1 - e).clip(0.02)
    lines = {(line.covariate, line.level or line.kind): line for line in results.balance}
    ages = [np.var([p.x[AGE] for p in everybody if p.w == arm], ddof=1) for arm in (0, 1)]
    for key, values in [
        (("age", "continuous"), x[:, AGE]),
        (("weight", "missing"), np.isnan(x[:, WEIGHT])),
        (("smoker", "yes"), x[:, SMOKER]),
        *((("stage", name), x[:, STAGE] == code) for code, name in enumerate(["I", "II", "III"])),
    ]:
        variances = ages if key[0] == "age" else [np.var(values[w == arm]) for arm in (0, 1)]
        expected = [
            np.average(values, weights=by * w) - np.average(values, weights=by * (1 - w))
            for by in (1, weights)
        ]
        assert [lines[key].before, lines[key].after] == near(expected / np.sqrt(np.mean(variances)))
    assert lines["age", "continuous"].before > 0.5 > 0.1 > lines["age", "continuous"].after

    overlap, treated = results.overlap, weights[w == 1]
    assert overlap.treated.effective_rows == pytest.approx(sum(treated) ** 2 / sum(treated**2))
    assert overlap.histogram["control"] == np.histogram(e[w == 0], 20, (0, 1))[0].tolist()
    percentiles = np.quantile(e[w == 1], [0.1, 0.5, 0.9])
    assert overlap.treated.propensity == pytest.approx(percentiles, abs=0.01)
    pairs = np.mean(e[w == 1, None] > e[w == 0])
    assert overlap.c_statistic == pytest.approx(pairs, abs=0.01)


def test_a_new_estimand_gets_its_interval_subgroups_and_site_rows(monkeypatch):
    class OverSixty(Estimand):
        def tilt(self, patients):
            return 1.0 * (patients.covariates[:, AGE] > 60)

    monkeypatch.setitem(ESTIMANDS, "old", OverSixty())
    study = plan(subgroups=["smoker"]).model_copy(update={"estimand": "old"})
    results = run(study, sites(3, 600, slope=1)).results
    truth = 1 + math.sqrt(2 / math.pi)
    assert not holds(results.contrasts["ate"].difference, truth)
    tables = [results.contrasts, results.site_contrasts["b"], results.subgroups[1].contrasts]
    found = [each["old"].difference for each in tables]
    assert all(holds(each, truth) and each.std_error < 0.25 for each in found)
