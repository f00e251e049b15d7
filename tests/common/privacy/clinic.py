"""Small private plans with every kind of column, and patients for them."""

import numpy as np

from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.queries.rows import Rows
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

COVARIATES = {
    "age": {"type": "continuous", "min": 0, "max": 120},
    "dose": {"type": "continuous", "min": 0, "max": 50},
    "frail": {"type": "binary"},
    "ward": {"type": "categorical", "levels": ["A", "B", "C"]},
}
SCORE = {"column": "y", "type": "continuous", "min": -30, "max": 60}


def plan(epsilon=3.0, delta=1e-6, **keys):
    return Study.model_validate(
        {
            "name": "clinic",
            "confounding": "measured",
            "treatment": {"column": "w"},
            "outcome": SCORE,
            "covariates": COVARIATES,
            "privacy": epsilon and {"epsilon": epsilon, "delta": delta},
        }
        | keys
    )


PLANS = {
    "binary, with subgroups": plan(
        outcome={"column": "y", "type": "binary"}, subgroups=["frail", "ward"]
    ),
    "a trial, on the treated": plan(treatment={"column": "w", "probability": 0.3}, estimand="att"),
    "latent": plan(confounding="latent"),
    "survival, three arms and a secondary outcome": plan(
        outcome={"column": "y", "type": "survival", "time": "t", "horizon": 2, "competing": ["2"]},
        treatment={"column": "w", "arms": ["none", "low", "high"]},
        secondary=[SCORE | {"name": "score", "column": "s"}],
        estimand="ato",
    ),
}


def effect(covariates):
    return 1 + 2 * covariates[:, 2]


def patients(study, seed, count=2000):
    """Frail patients gain 3 and the others 1, and the frail and the old are treated more often."""
    random = np.random.default_rng(seed)
    age, frail = random.normal(60, 12, count), random.random(count) < 0.4
    dose = np.where(random.random(count) < 0.2, np.nan, random.gamma(3, 2, count))
    covariates = np.column_stack([age, dose, frail, random.integers(3, size=count)])
    chance = study.treatment.probability or sigmoid((age - 60) / 20 + 1.5 * frail - 0.6)
    treatment = (random.random(count) < chance).astype(float)
    outcome = 0.1 * age + frail + treatment * effect(covariates) + random.normal(size=count)
    if study.has_several_arms:
        treatment *= random.integers(1, 3, count)
    further = (Cohort(covariates[:, :0], treatment, outcome, (0,)),) * len(study.secondary)
    time = None
    if study.outcome.type == "binary":
        outcome = (outcome > 7).astype(float)
    if study.outcome.type == "survival":
        time = random.exponential(np.exp(2 - outcome / 5))
        outcome = random.choice([0, 1, 1, 2, np.nan], count)
    return Cohort(covariates, treatment, outcome, (0,), time=time, further=further)


def write_table(path, cohort):
    lines = ["age,dose,frail,ward,w,y"]
    for (age, dose, frail, ward), w, y in zip(
        cohort.covariates, cohort.treatment, cohort.outcome, strict=True
    ):
        dose = "" if np.isnan(dose) else f"{dose:.2f}"
        lines.append(f"{age:.1f},{dose},{frail:.0f},{'ABC'[int(ward)]},{w:.0f},{y:.4f}")
    path.write_text("\n".join(lines) + "\n")
    return path


def write_plan(path, epsilon=3.0):
    path.write_text(
        f"""name = "clinic"
sites = ["a", "b"]
confounding = "measured"
treatment = {{ column = "w" }}
outcome = {{ column = "y", type = "continuous", min = -30, max = 60 }}
{f"privacy = {{ epsilon = {epsilon}, delta = 1e-6 }}" if epsilon else ""}
[covariates]
age = {{ type = "continuous", min = 0, max = 120 }}
dose = {{ type = "continuous", min = 0, max = 50 }}
frail = {{ type = "binary" }}
ward = {{ type = "categorical", levels = ["A", "B", "C"] }}
"""
    )
    return path


def site_rows(study, cohort):
    return Rows(study.model_copy(update={"sites": ("a",)}), cohort, "a")
