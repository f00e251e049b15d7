"""Three small generated sites, and all that a coordinator hears from them."""

import numpy as np

from causalrff.client.site.policy import Policy
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run_cohorts
from causalrff.simulation.transcript import Transcribed

SMOKER, STAGE, X0 = 0, 1, 2


def plan(outcome="continuous", **keys):
    covariates = {
        "smoker": {"type": "binary"},
        "stage": {"type": "categorical", "levels": ["I", "II", "III"]},
        **{f"x{index}": {"type": "continuous"} for index in range(6)},
    }
    return Study.model_validate(
        {
            "name": "promise",
            "sites": ["a", "b", "c"],
            "confounding": "measured",
            "treatment": {"column": "drug"},
            "outcome": {"column": "y", "type": outcome},
            "covariates": covariates,
        }
        | keys
    )


def cohorts(study, rows=120, slopes=(1, 1, 1)):
    """Nobody has stage III or a gap. The first four of each site are treated, and at stage I."""
    found = {}
    for seed, (site, slope) in enumerate(zip(study.sites, slopes, strict=True)):
        random = np.random.default_rng(seed)
        x = np.column_stack([random.random((rows, 2)) < 0.5, random.normal(size=(rows, 6))])
        drug = (random.random(rows) < 1 / (1 + np.exp(-0.5 * x[:, X0]))).astype(float)
        drug[:4], x[:4, STAGE] = 1, 0
        y = slope * (x[:, :5].sum(axis=1) + drug) + random.normal(size=rows)
        y = (y > 1.5).astype(float) if study.outcome.kind.is_risk else y
        found[site] = Cohort(x, drug, y, (0,) * len(study.exclusion_reasons))
    return found


def transcript(study, sites):
    heard = []
    run_cohorts(study, sites, Policy(), wrap=lambda federation: Transcribed(federation, heard))
    return heard


def values(heard, query):
    return [arrays for name, _, arrays in heard if name == query]
