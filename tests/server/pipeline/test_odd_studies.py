"""Studies of odd shapes, drawn at random. Each gives a result, or an error that names its cause."""

import numpy as np
import pytest

from causalrff import InputError
from causalrff.common.study.cohort import Cohort
from tests.server.pipeline.studies import plan, run, saved

MEASUREMENTS = [
    lambda z: z,
    lambda z: np.exp(4 * z),
    lambda z: np.rint(z),
    lambda z: np.where(z > 2, 1e6 * z, 0),
    lambda z: np.where(z > 1.5, 999, z),
    lambda z: 1e14 + np.rint(100 * z),
    lambda z: -1e-14 * z**2,
    lambda z: 1.0 * (z > 0),
]


def odd_study(seed):
    random = np.random.default_rng(seed)
    levels = random.choice([0, 0, 2, 3, 30], random.choice([1, 2, 6]))
    forms, binary = random.choice(MEASUREMENTS, len(levels) + 1), random.random() < 0.5
    gaps, lost = random.choice([0, 0, 0.01, 0.5, 1], len(levels)), random.choice([0, 0, 0.02, 0.6])
    clustered, rate = random.random() < 0.2, random.choice([-2.5, 0])

    def cohort():
        rows = random.choice([1, 3, 12, 60, 60, 250, 600])
        z = random.standard_normal((len(levels), rows))
        codes = np.minimum(np.floor(np.abs(z) * levels[:, None] / 2.5), levels[:, None] - 1)
        x = np.array(
            [c if n else f(v) for c, n, f, v in zip(codes, levels, forms, z, strict=False)]
        )
        x[random.random(x.shape) < gaps[:, None] * (random.random() < 0.7)] = np.nan
        w = 1.0 * (z[0] + random.standard_normal(rows) > random.choice([0, 0, 0, 2.5, 9]))
        y = z[0] * random.choice([-1, 1, 1]) + w + random.standard_normal(rows)
        y = 1.0 * (y + rate > 0) if binary else forms[-1](y / 2)
        y = np.where(random.random(rows) < lost, np.nan, y)
        wards = np.unique(random.integers(1 + rows // 5, size=rows), return_inverse=True)[1]
        return Cohort(x.T.astype(float), w, y, (0,), wards if clustered else None)

    kinds = [{"type": "categorical", "levels": [f"l{k}" for k in range(n)]} for n in levels]
    study = plan(
        binary,
        covariates={
            f"x{i}": k if k["levels"] else {"type": "continuous"} for i, k in enumerate(kinds)
        },
        subgroups=[f"x{at}" for at in np.flatnonzero(levels)[:1]],
        model={
            "frequencies": 4,
            "transfer": random.choice(["learned", "learned", "pooled", "none"]),
        },
        **({"cluster": "ward"} if clustered else {}),
    )
    return study, {f"s{at}": cohort() for at in range(random.choice([1, 2, 3, 7]))}


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 60))]
)
def test_an_odd_study_gives_a_whole_result_or_names_what_it_lacks(seed, tmp_path):
    study, cohorts = odd_study(seed)
    try:
        result = run(study, cohorts, min_cell=5 * (seed % 2))
    except InputError as error:
        assert any(
            cause in str(error)
            for cause in ("is constant", "no site has", "has a value", "min_cell")
        )
        return
    assert set(saved(result, tmp_path)["sites"]) == set(cohorts)
    for site, cohort in cohorts.items():
        found = result.model.predict(cohort.covariates, site)
        assert np.all((found.effect_low <= found.effect) & (found.effect <= found.effect_high))
