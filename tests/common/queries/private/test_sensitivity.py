"""One row moves no array of any reply by more than 1, whatever the row and the request hold."""

import math
from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from causalrff.common.errors import MalformedError
from causalrff.common.privacy.exact import UNIT, UnitRows
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.private.features import PrivateBasis, Waves
from causalrff.common.queries.private.release import Release
from causalrff.common.queries.rows import CHUNK_ROWS
from causalrff.common.records import Record
from causalrff.common.study.cohort import Cohort
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation
from tests.common.privacy.clinic import PLANS, patients, plan, site_rows

EXTREMES = [0.0, 1e-300, 1e-9, -1.0, 31.9, 1e6, -1e15, 1e300, math.inf, -math.inf, math.nan]
CASES = [(name, operation) for name, study in PLANS.items() for operation in queries_for(study)]
numbers = st.sampled_from(EXTREMES) | st.floats(-100, 100)


@cache
def real_requests(name):
    """The last request for each operation in a real run."""
    study, seen = PLANS[name].model_copy(update={"privacy": plan(1e4).privacy}), {}

    class Recording(MemoryFederation):
        def ask(self, operation, requests):
            seen[operation.name] = requests["a"]
            return super().ask(operation, requests)

    estimate(Recording(study, {"a": patients(study, 0, 600)}), lambda *_: None)
    return seen


def with_waves(request, random):
    """A real run on these patients may find none."""
    if not hasattr(request, "basis"):
        return request
    inputs = request.basis.scaling.size
    waves, raw = Waves(random.normal(size=(inputs, 3)), random.random(3)), inputs + 6
    rotation, offset = random.normal(size=(raw, 1 + raw)) / 3, random.normal(size=1 + raw)
    changes = {"basis": PrivateBasis(request.basis.scaling, waves, rotation, offset)}
    if hasattr(request, "outcome"):
        changes["outcome"] = random.normal(size=(2, 1 + raw)) / 3
        changes["propensity"] = random.normal(size=(1 + raw) * bool(request.propensity.size)) / 3
    return replace(request, **changes)


def hostile(record, random, rate):
    """Some arrays are scaled to extremes, and some have a few extreme entries."""
    changes = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, Record):
            changes[field.name] = hostile(value, random, rate)
        elif value.dtype.kind == "f" and random.random() < rate:
            with np.errstate(all="ignore"):
                scaled = value * random.choice(EXTREMES)
            changes[field.name] = np.where(random.random(value.shape) < 0.7, scaled, value)
    return replace(record, **changes)


def joined(first, second):
    pairs = [
        (getattr(first, k), getattr(second, k)) for k in ("covariates", "treatment", "outcome")
    ]
    return Cohort(*map(np.concatenate, pairs), (0, 0))


def squared_length(integers):
    return sum(int(value) ** 2 for value in np.ravel(integers))


@pytest.mark.parametrize(("name", "operation"), CASES)
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([0, 1, 7, 40, 40, CHUNK_ROWS]),
    rate=st.sampled_from([0, 0.1, 0.5]),
    covariates=st.lists(numbers, min_size=4, max_size=4),
    treated=st.booleans(),
    outcome=numbers,
)
def test_one_row_moves_a_reply_by_its_own_term_of_length_one_at_most(
    name, operation, seed, count, rate, covariates, treated, outcome
):
    study, random = PLANS[name], np.random.default_rng(seed)
    release = queries_for(study)[operation]
    request = hostile(with_waves(real_requests(name)[operation], random), random, rate)
    try:
        release.check_request(study, request)
    except MalformedError:
        reject()
    others = patients(study, seed, count)
    row = Cohort(np.array([covariates]), np.array([float(treated)]), np.array([outcome]), (0, 0))
    before, alone, after = (
        release.compute(site_rows(study, cohort), request).arrays()
        for cohort in (others, row, joined(others, row))
    )
    for array, shape in release.reply_shapes(study, request).items():
        assert after[array].shape == shape
        assert np.array_equal(after[array] - before[array], alone[array])
        assert squared_length(alone[array]) <= UNIT**2
        assert array in release.noise(study) or not alone[array].size


@pytest.mark.parametrize("study", PLANS.values(), ids=PLANS)
def test_a_private_plan_allows_only_noisy_operations(study):
    assert all(isinstance(each, Release) for each in queries_for(study).values())


@pytest.mark.parametrize(("name", "operation"), CASES)
def test_an_array_of_another_shape_is_refused(name, operation):
    study, request = PLANS[name], real_requests(name)[operation]
    release = queries_for(study)[operation]
    release.check_request(study, request)
    for key, array in request.arrays().items():
        with pytest.raises(MalformedError):
            changed = release.request.from_arrays(request.arrays() | {key: array[..., None]})
            release.check_request(study, changed)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(width=64) | st.floats(-1, 1), min_size=1, max_size=30))
def test_a_unit_row_is_never_longer_than_one(values):
    assert squared_length(UnitRows.of(np.array([values])).total()) <= UNIT**2


def test_a_short_row_keeps_its_value_and_a_long_one_its_direction():
    rows = UnitRows.of(np.array([[0.3, -0.4], [-12.0, 5.0]]))
    assert rows.total()[0] / UNIT == pytest.approx([0.3 - 12 / 13, -0.4 + 5 / 13], abs=1e-4)
