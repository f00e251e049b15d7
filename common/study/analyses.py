"""A plan's sensitivity analyses: named variants of its eligibility, covariates or estimand."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from causalrff.common.names import did_you_mean, fold, listed, quoted, repeated
from causalrff.common.study import limits
from causalrff.common.study.tables import Criterion, Name, SettingsTable, SortedLabels

if TYPE_CHECKING:
    from causalrff.common.study.plan import Study


class Analysis(SettingsTable):
    """One of `[[analyses]]`. What it does not name is as in the plan."""

    name: Name
    # On covariates, and beside the plan's own criteria.
    eligibility: dict[Name, Criterion] = Field(default_factory=dict, max_length=limits.MAX_CRITERIA)
    covariates: SortedLabels | None = Field(default=None, max_length=limits.MAX_COVARIATES)
    estimand: Literal["ate", "att", "atc", "ato"] | None = None

    def _faults(self) -> Iterator[str]:
        if not self.eligibility and self.covariates is None and self.estimand is None:
            yield "it changes nothing. Give it eligibility, covariates or an estimand."


def analysis_faults(study: "Study") -> Iterator[str]:
    """What is wrong with the `analyses` of a `study`."""
    if twice := repeated(each.name for each in study.analyses):
        yield f"analyses: {listed(twice)} is there twice (letter case does not count). Rename one."
    if study.analyses and study.confounding == "latent":
        yield 'analyses: "latent" fits one model. Give each a plan, or write "measured".'
    if study.analyses and study.privacy:
        yield "analyses: [privacy] spends its budget on one analysis. Give each a plan."
    if {each.estimand or study.estimand for each in study.analyses} >= {"att", "atc"}:
        yield (
            'analyses: "att" and "atc" together, taken from "ate", would leave a sum over the few '
            "patients whose weights were bounded. Keep one."
        )
    for each in study.analyses:
        yield from (f"analyses: {quoted(each.name)}: {fault}" for fault in _faults(study, each))


def _faults(study: "Study", analysis: Analysis) -> Iterator[str]:
    for name in dict.fromkeys([*analysis.eligibility, *(analysis.covariates or ())]):
        if name not in study.covariates:
            hint = did_you_mean(name, study.covariates) or " Declare it under [covariates]."
            yield f"{quoted(name)} is not a covariate.{hint}"
        elif criterion := analysis.eligibility.get(name):
            levels = study.covariates[name].level_names
            known = set(map(fold, criterion.levels)) <= set(map(fold, levels))
            if not known or bool(levels) != bool(criterion.levels):
                mend = f"levels among {listed(levels)}" if levels else "min or max"
                yield f"the criterion on {quoted(name)} takes {mend}."
