"""Small studies with known effects, made from plain arrays."""

import json

import numpy as np
from threadpoolctl import threadpool_limits

from causalrff.api import Result
from causalrff.client.site.policy import Policy
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation

# In the study's order, which is that of their names.
COVARIATES = {
    "age": {"type": "continuous"},
    "smoker": {"type": "binary"},
    "stage": {"type": "categorical", "levels": ["I", "II", "III"]},
    "weight": {"type": "continuous"},
}
AGE, SMOKER, STAGE, WEIGHT = range(4)


def plan(binary=False, **keys):
    outcome = {"column": "y", "type": "binary" if binary else "continuous"}
    return Study.model_validate(
        {
            "name": "test",
            "confounding": "measured",
            "treatment": {"column": "w"},
            "outcome": outcome,
            "covariates": COVARIATES,
            "model": {"frequencies": 16},
        }
        | keys
    )


def site(seed, rows=200, *, binary=False, effect=1.0, slope=0.0, strength=0.7, shift=0.0):
    """Age confounds. The effect is `effect` + `slope`·(age in sds), on the logit if binary."""
    random = np.random.default_rng(seed)
    z = random.standard_normal(rows)
    others = [random.random(rows) < 0.3, random.integers(3, size=rows), random.normal(75, 12, rows)]
    covariates = np.column_stack([60 + 10 * z, *others])
    treatment = (random.random(rows) < sigmoid(shift + strength * z)).astype(float)
    mean = z + 0.5 * covariates[:, SMOKER] + treatment * (effect + slope * z)
    outcome = random.random(rows) < sigmoid(mean - 0.5) if binary else random.normal(mean)
    return Cohort(covariates, treatment, outcome.astype(float), (0,))


def sites(count=3, rows=200, **settings):
    return {name: site(seed, rows, **settings) for seed, name in enumerate("abcdefgh"[:count])}


def run(study, cohorts, min_cell=0):
    policy = Policy(approval="automatic", min_rows=0, min_arm=0, min_cell=min_cell)
    with threadpool_limits(1), np.errstate(divide="raise", invalid="raise"):
        federation = MemoryFederation(study, cohorts, policy)
        return Result(*estimate(federation, lambda stage, rounds: None))


def saved(result, folder):
    """Its results.json, once every file has been seen to hold no stray NaN or None."""
    result.save(folder)
    page = (folder / "report.html").read_text()
    for word in ("None", "nan%", ">nan", " nan", "inf%", "NaN"):
        assert word not in page
    for table in folder.glob("*.csv"):
        assert not {"nan", "inf", "-inf"} & set(table.read_text().replace("\n", ",").split(","))
    return json.loads((folder / "results.json").read_text(), parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"results.json holds {constant}")


def warnings(result):
    return {warning.code: warning.message for warning in result.warnings}


def holds(found, truth):
    return found.ci_low <= truth <= found.ci_high
