"""One row moves no array of any reply by more than 1, whatever the row and the request hold."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, reject, settings
from hypothesis import strategies as st

from benchmarks.privacy_audit import last_requests
from causalrff.common.errors import MalformedError
from causalrff.common.privacy.exact import UNIT, clipped_total
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.noisy.base import NoisyQuery
from causalrff.common.queries.rows import CHUNK_ROWS
from tests.common.privacy.clinic import PLANS, patients, site_rows

EXTREMES = [0.0, 1e-300, 1e-9, -1.0, 31.9, 1e6, -1e15, 1e300]
CASES = [(name, query) for name, study in PLANS.items() for query in queries_for(study)]
numbers = st.sampled_from([*EXTREMES, math.inf, math.nan]) | st.floats(-100, 100)


@cache
def real_requests(name):
    return last_requests(PLANS[name], patients(PLANS[name], 0, 600))


def hostile(request, random, rate):
    """Some arrays have most entries scaled to extremes. Nothing infinite can cross the wire."""
    arrays = request.arrays()
    for name, array in arrays.items():
        if array.dtype.kind == "f" and random.random() < rate:
            with np.errstate(all="ignore"):
                scaled = np.nan_to_num(array * array.dtype.type(random.choice(EXTREMES)))
            arrays[name] = np.where(random.random(array.shape) < 0.7, scaled, array)
    return request.from_arrays(arrays)


def part(cohort, at):
    columns = {k: a[at] for k, a in vars(cohort).items() if isinstance(a, np.ndarray)}
    return replace(cohort, **columns, further=tuple(part(each, at) for each in cohort.further))


def squared_length(integers):
    return sum(int(value) ** 2 for value in np.ravel(integers))


def assert_first_row_adds_its_own_term(study, query, request, cohort):
    before, alone, after = (
        query.compute(site_rows(study, part(cohort, at)), request).arrays()
        for at in (slice(1, None), slice(1), slice(None))
    )
    for array, shape in query.reply_shapes(study, request).items():
        assert after[array].shape == shape
        assert np.array_equal(after[array] - before[array], alone[array])
        assert squared_length(alone[array]) <= UNIT**2
        assert array in query.noise(study, request) or not after[array].any()


@pytest.mark.parametrize(("name", "asked"), CASES)
@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    seed=st.integers(0, 2**32),
    others=st.sampled_from([0, 1, 7, 40]),
    rate=st.sampled_from([0, 0.1, 0.3]),
    values=st.lists(numbers, min_size=5, max_size=5),
)
@example(seed=0, others=CHUNK_ROWS, rate=0, values=[120, 50, 1, math.nan, 60])
def test_one_row_moves_a_reply_by_its_own_term_of_length_one_at_most(
    name, asked, seed, others, rate, values
):
    study, random = PLANS[name], np.random.default_rng(seed)
    query, cohort = queries_for(study)[asked], patients(study, seed, 1 + others)
    request = hostile(real_requests(name)[asked], random, rate)
    try:
        query.check_request(study, request)
    except MalformedError:
        reject()
    cohort.covariates[0] = values[:-1]
    for each in (cohort, *cohort.further):
        (each.outcome if each.time is None else each.time)[0] = abs(values[-1])
    assert_first_row_adds_its_own_term(study, query, request, cohort)


@pytest.mark.parametrize("study", PLANS.values(), ids=PLANS)
def test_a_private_plan_allows_only_noisy_queries(study):
    assert all(isinstance(each, NoisyQuery) for each in queries_for(study).values())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "asked"), [c for c in CASES if c[0].startswith(("s", "l"))])
def test_an_array_of_another_shape_is_refused_or_harmless(name, asked):
    """One with an axis as long as the rows could give each row a term by its place."""
    study, request = PLANS[name], real_requests(name)[asked]
    query, arrays = queries_for(study)[asked], request.arrays()
    for key, array in arrays.items():
        twice = np.array([array, array + 1])
        for changed in (twice, twice[:, None], np.moveaxis(twice, 0, -1), np.ravel(array)[1:]):
            with suppress(MalformedError):
                odd = request.from_arrays(arrays | {key: changed})
                query.check_request(study, odd)
                assert_first_row_adds_its_own_term(study, query, odd, patients(study, 0, 3))


@pytest.mark.parametrize("rows", [2, 3])
def test_a_request_that_fits_only_so_many_rows_is_refused(rows):
    """Otherwise whether the site failed would be an exact test of its size."""
    study, request = PLANS["latent"], real_requests("latent")["describe"]
    inputs = replace(request.inputs, covariate=np.array(2), code=np.arange(rows))
    odd = replace(request, inputs=inputs, centre=np.zeros(1 + rows), scale=np.ones(1 + rows))
    with pytest.raises(MalformedError):
        queries_for(study)["describe"].check_request(study, odd)


def test_a_scale_that_rises_only_by_overflow_is_refused():
    """On an unsorted scale, where a row is looked up depends on the row before it."""
    study, request = PLANS["latent"], real_requests("latent")["describe"]
    values = np.array([0, 120, 2**63 - 1, -(2**63), -(2**62), 0, 120])
    first, *others = request.inputs.scales
    scales = replace(first, values=values, scores=np.linspace(-2, 2, len(values))), *others
    odd = replace(request, inputs=replace(request.inputs, scales=scales))
    with pytest.raises(MalformedError, match="a scale is wrong"):
        queries_for(study)["describe"].check_request(study, odd)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(width=64) | st.floats(-1, 1), min_size=1, max_size=30))
def test_a_unit_row_is_never_longer_than_one(values):
    assert squared_length(clipped_total(np.array([values]))) <= UNIT**2


def test_a_short_row_keeps_its_value_and_a_long_one_its_direction():
    total = clipped_total(np.array([[0.3, -0.4], [-12.0, 5.0]]))
    assert total / UNIT == pytest.approx([0.3 - 12 / 13, -0.4 + 5 / 13], abs=1e-4)
