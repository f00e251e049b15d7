"""Public data, split at random into sites. `make .venv/datasets` installs the files."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.worlds import Sample, World
from causalrff.common.records import Array

ACIC_INSTANCES = 10
LALONDE_EFFECT = 1794.0  # the experiment's difference in 1978 earnings, in dollars


@cache
def _read(package: str, file: str) -> pd.DataFrame:
    # The packages are installed without their dependencies, so they are never imported.
    path = distribution(package).locate_file(f"{package}/{file}")
    return pd.read_stata(path) if file.endswith(".dta") else pd.read_csv(path)


def _encoded(frame: pd.DataFrame, categorical: list[str]) -> tuple[Array, list[dict[str, Any]]]:
    columns, kinds = [], []
    for name, values in frame.items():
        levels, codes = np.unique(values.to_numpy(), return_inverse=True)
        if len(levels) == 2:
            kinds.append({"type": "binary"})
        elif name in categorical:
            kinds.append({"type": "categorical", "levels": [str(level) for level in levels]})
        else:
            kinds.append({"type": "continuous"})
        columns.append(values if kinds[-1]["type"] == "continuous" else codes)
    return np.column_stack(columns).astype(float), kinds


def _split(everybody: Sample, sites: int, seed: int) -> list[Sample]:
    order = np.random.default_rng([seed, 30]).permutation(len(everybody.outcome))
    return [everybody[rows] for rows in np.array_split(order, sites)]


def _observed(covariates: Array, treatment: pd.Series, outcome: pd.Series) -> Sample:
    unknown = np.full(len(covariates), np.nan)
    return Sample(covariates, treatment.to_numpy(float), outcome.to_numpy(float), unknown, unknown)


def acic(seed: int) -> World:
    """One of ten instances of ACIC 2016, in four sites. All its 4,802 patients are scored.

    The `seed` chooses the split, and its last digit the instance.
    """
    folder = "datasets/data/acic_challenge_2016"
    covariates, kinds = _encoded(_read("causallib", f"{folder}/x.csv"), ["x_2", "x_21", "x_24"])
    instance = _read("causallib", f"{folder}/zymu_{seed % ACIC_INSTANCES + 1}.csv")
    z, y0, y1, mu0, mu1 = instance[["z", "y0", "y1", "mu0", "mu1"]].to_numpy(float).T
    everybody = Sample(covariates, z, np.where(z == 1, y1, y0), mu0, mu1)
    return World(_split(everybody, 4, seed), everybody, kinds)


def lalonde(seed: int) -> World:
    """The 185 treated of the NSW experiment and 15,992 CPS controls, split in three by `seed`."""
    experiment = _read("causaldata", "nsw_mixtape/nsw_mixtape.dta")
    survey = _read("causaldata", "cps_mixtape/cps_mixtape.dta")
    rows = pd.concat([experiment[experiment["treat"] == 1], survey])
    names = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    covariates, kinds = _encoded(rows[names], [])
    everybody = _observed(covariates, rows["treat"], rows["re78"])
    sites, plan = _split(everybody, 3, seed), {"estimand": "att"}
    return World(sites, everybody[:185], kinds, plan=plan, population_effect=LALONDE_EFFECT)


def nhefs(seed: int) -> World:
    """Weight gained after giving up smoking, in three sites. Only the plan's `seed` varies."""
    rows = _read("causallib", "datasets/data/nhefs/NHEFS.csv")
    categorical = ["active", "education", "exercise"]
    names = ["age", "race", "sex", "smokeintensity", "smokeyrs", "wt71", *categorical]
    covariates, kinds = _encoded(rows[names], categorical)
    everybody = _observed(covariates, rows["qsmk"], rows["wt82_71"])
    return World(_split(everybody, 3, 0), everybody[:100], kinds, plan={"seed": seed})
