"""Generated claims: thousands of sparse codes, some of which confound."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from benchmarks.store import Figures
from benchmarks.worlds import Sample, World, continuous
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.study.code_table import CodeTable
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

_DISEASES = 40


@dataclass(frozen=True)
class CodeWorld(World):
    """Each site's `tables` go with its sample. The first codes in `effects` are the commonest."""

    tables: tuple[CodeTable, ...] = ()
    effects: Any = None  # (2, codes): on the logit of treatment, and on the outcome

    def cohorts(self, study: Study | None = None) -> dict[str, Cohort]:
        pairs = zip(super().cohorts(study).items(), self.tables, strict=True)
        return {name: replace(cohort, code_table=table) for (name, cohort), table in pairs}

    def frames(self) -> tuple[dict[str, pl.DataFrame], dict[str, pl.DataFrame]]:
        """Each site's table of patients, and each one's table of codes."""
        patients, codes = {}, {}
        for name, site, table in zip(self.names, self.sites, self.tables, strict=True):
            ids = pl.Series([f"{name[4:]}{row:06}" for row in range(len(site.outcome))])
            rows = pl.DataFrame(site.covariates, list(self.study().covariates), orient="row")
            patients[name] = rows.with_columns(patient=ids, w=site.treatment, y=site.outcome)
            row, code = table.has.T.tocsr().nonzero()
            codes[name] = pl.DataFrame({"patient": ids[row], "code": pl.Series(table.names)[code]})
        return patients, codes


@dataclass(frozen=True)
class Claims:
    """The code of rank r has about 0.25/(1 + r/8) of the patients, and more of the frail ones.

    Attributes:
        rows: At each site.
        sites: How many there are.
        codes: How many there are.
        confounders: How many codes confound, all in one direction.
        among: They are drawn from so many of the commonest.
        skipped: So many of the commonest are passed over first.
        strengths: Their mean effects on the logit of treatment, and on the outcome.
        instruments: How many more bear on the treatment alone, and strongly.
        together: The share of a code's patients who have one of some diseases that it belongs to.
        local: Whether each site has names of its own for the codes.
        reordered: Whether each site has an order of its own, of the 200 commonest.
        binary: Whether the outcome is an event.
    """

    rows: int = 1500
    sites: int = 3
    codes: int = 1000
    confounders: int = 15
    among: int = 100
    skipped: int = 0
    strengths: tuple[float, float] = (0.7, 0.6)
    instruments: int = 0
    together: float = 0.0
    local: bool = False
    reordered: bool = False
    binary: bool = False

    def __call__(self, seed: int) -> CodeWorld:
        random, effects = np.random.default_rng(seed), np.zeros((2, self.codes))
        some = self.skipped + random.permutation(self.among)[: self.confounders + self.instruments]
        effects[:, some] = np.array(self.strengths)[:, None] * random.uniform(
            0.5, 1.5, (2, len(some))
        )
        effects[:, some[self.confounders :]] = [[1.2], [0]]
        samples, tables = [], []
        for site in range(self.sites):
            x = random.normal(size=(self.rows, 5))
            has = self._codes(x[:, 0], random)
            samples.append(self._sample(x, effects @ has[:-1], random))
            system = chr(ord("A") + site * self.local)
            tables.append(
                CodeTable(tuple(f"{system}{c / 100:06.2f}" for c in range(self.codes)), has)
            )
        return CodeWorld(
            samples,
            samples[0][:0],
            continuous(5),
            "binary" if self.binary else "continuous",
            plan={"id": "patient", "codes": {}},
            tables=tuple(tables),
            effects=effects,
        )

    def _codes(self, age: Array, random: np.random.Generator) -> csr_array:
        frailty = np.exp(0.3 * age + 0.3 * random.normal(size=self.rows))
        counts = random.poisson(self.rows * 0.25 / (1 + np.arange(self.codes) / 8))
        if self.reordered:
            random.shuffle(counts[:200])
        code = np.repeat(np.arange(self.codes), counts)
        row = random.choice(self.rows, len(code), p=frailty / frailty.sum())
        ill = random.integers(self.rows, size=(_DISEASES, self.rows // 20))
        of_disease = ill[code % _DISEASES, random.integers(ill.shape[1], size=len(code))]
        row = np.where(random.random(len(code)) < self.together, of_disease, row)
        return csr_array((np.ones(len(code), bool), (code, row)), (self.codes + 1, self.rows))

    def _sample(self, x: Array, by_codes: Array, random: np.random.Generator) -> Sample:
        logit, level = by_codes - by_codes.mean(axis=1, keepdims=True)
        treatment = random.random(self.rows) < sigmoid(logit + 0.4 * x[:, 0] - 0.3 * x[:, 1])
        control = level + 0.5 * x[:, 0] + np.sin(x[:, 1]) + 0.3 * x[:, 2]
        arms = np.array([control, control + 0.5])
        arms = sigmoid(arms - 1.5) if self.binary else arms
        mean = np.where(treatment, arms[1], arms[0])
        outcome = random.binomial(1, mean) if self.binary else random.normal(mean)
        return Sample(x, treatment.astype(float), outcome.astype(float), *arms)


LARGE = Claims(50_000, codes=5000, confounders=30, among=500)
CODE_WORLDS = {
    "large": LARGE,
    "large, event": replace(LARGE, binary=True),
    "few": Claims(),
    "event": Claims(binary=True, strengths=(0.7, 0.9)),
    "instruments": Claims(confounders=10, instruments=10),
    "faint": Claims(confounders=20, strengths=(1.0, 0.08)),
    "many": Claims(confounders=300, among=400, strengths=(0.2, 0.15)),
    "correlated": Claims(together=0.8),
    "local": Claims(local=True),
    "small sites": Claims(rows=300, sites=15),
    "reordered": Claims(reordered=True),
    "rare": Claims(confounders=60, skipped=300, among=700, strengths=(1.2, 1.2)),
    "small": Claims(rows=250, confounders=8, among=30),
    "rare, event": Claims(2000, 2, 800, 50, 500, 200, strengths=(1.0, 1.6), binary=True),
    "more codes than patients": Claims(1000, 3, 5000, 40, 2000, strengths=(1.0, 1.0)),
}


def adjusted(world: str, seed: int) -> Figures:
    """The study that a `seed` draws from the `world` of this name."""
    drawn = CODE_WORLDS[world](seed)
    result = drawn.fit()
    found, codes = result.effects["doubly_robust"], result.results.codes
    return {
        "error": found.estimate - drawn.truth,
        "std_error": found.std_error,
        "held": found.ci_low <= drawn.truth <= found.ci_high,
        "crude_error": result.effects["crude"].estimate - drawn.truth,
        "chosen": len(codes.chosen),
        "warned": any(each.code == "codes_confound" for each in result.results.warnings),
    }
