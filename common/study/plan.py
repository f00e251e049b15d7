"""The study file: the whole analysis plan."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, Strict, field_validator

from causalrff.common.names import did_you_mean, fold, listed, printable, quoted, repeated
from causalrff.common.study import limits
from causalrff.common.study.analyses import Analysis, analysis_faults
from causalrff.common.study.arms import arm_faults
from causalrff.common.study.benchmarks import benchmark_faults
from causalrff.common.study.codes import CodeSettings, code_faults
from causalrff.common.study.external import external_faults
from causalrff.common.study.further import FurtherOutcome, further_faults
from causalrff.common.study.settings_file import (
    Number,
    Settings,
    Whole,
    as_table,
    checked_settings,
    read_toml,
)
from causalrff.common.study.tables import (
    Covariate,
    Criterion,
    KernelName,
    Label,
    ModelSettings,
    Name,
    Outcome,
    Privacy,
    SettingsTable,
    Treatment,
)

__all__ = [
    "Covariate",
    "Criterion",
    "KernelName",
    "ModelSettings",
    "Outcome",
    "Privacy",
    "Study",
    "Treatment",
    "read_study",
    "read_with_order",
]


POPULATIONS = {
    "ate": "all eligible patients",
    "att": "the treated",
    "atc": "the controls",
    "ato": "patients who could have had either arm",
}


class Study(SettingsTable):
    format: Literal[1] = 1
    name: Name
    sites: tuple[Label, ...] = Field(default=(), max_length=limits.MAX_SITES)
    min_sites: Whole | None = Field(default=None, ge=1)  # all of them, unless set
    confounding: Literal["measured", "latent"]
    blinded: Annotated[bool, Strict()] = False
    seed: Whole = Field(default=0, ge=0, lt=2**63)
    estimand: Literal["ate", "att", "atc", "ato"] = "ate"
    target: Label | None = None  # the site whose population the effect is for
    external_controls: Annotated[bool, Strict()] = False  # whether each site has only one arm
    subgroups: tuple[Name, ...] = Field(default=(), max_length=limits.MAX_SUBGROUPS)
    benchmarks: tuple[Name, ...] = Field(default=(), max_length=limits.MAX_BENCHMARKS)
    id: Name | None = None
    cluster: Name | None = None
    # How long an absent site is awaited.
    deadline_hours: Number = Field(default=72.0, gt=0, le=24 * 365)
    eligibility: dict[Name, Criterion] = Field(default_factory=dict, max_length=limits.MAX_CRITERIA)
    treatment: Treatment
    outcome: Outcome
    secondary: tuple[FurtherOutcome, ...] = Field(default=(), max_length=limits.MAX_SECONDARY)
    negative_controls: tuple[FurtherOutcome, ...] = Field(
        default=(), max_length=limits.MAX_NEGATIVE_CONTROLS
    )
    covariates: dict[Name, Covariate] = Field(min_length=1, max_length=limits.MAX_COVARIATES)
    analyses: tuple[Analysis, ...] = Field(default=(), max_length=limits.MAX_ANALYSES)
    codes: CodeSettings | None = None
    model: ModelSettings = ModelSettings()
    privacy: Privacy | None = None

    # Order carries no meaning, so neither the plan's hash nor the result may depend on it.
    @field_validator("sites", "subgroups", "benchmarks")
    @classmethod
    def _sorted_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(names))

    @field_validator("covariates", "eligibility")
    @classmethod
    def _sorted_tables(cls, tables: dict[str, Settings]) -> dict[str, Settings]:
        return dict(sorted(tables.items()))

    @property
    def plan_hash(self) -> str:
        """SHA-256 of the plan's meaning. Defaults are left out, so new keys keep old hashes."""
        meaning = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()

    @property
    def exclusion_reasons(self) -> tuple[str, ...]:
        """Why a row can be left out. A row counts under the first reason that applies."""
        ineligible = (f"ineligible: {column}" for column in self.eligibility)
        return (*ineligible, "missing treatment")

    @property
    def population(self) -> str:
        """Whom the primary estimate is for, in words."""
        return f"the patients of {self.target}" if self.target else self.among(self.estimand)

    def among(self, estimand: str) -> str:
        """Whom an `estimand` is for, in words."""
        several = {
            "atc": f"the patients who had {self.arms[0]}",
            "ato": "patients who could have had any arm",
        }
        return (POPULATIONS | several if self.has_several_arms else POPULATIONS)[estimand]

    @property
    def has_several_arms(self) -> bool:
        """Whether it has more than two."""
        return len(self.treatment.arms) > 2

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' names, in the order of a cohort's codes. The first is the reference."""
        return self.treatment.arms if self.has_several_arms else ("control", "treated")

    @property
    def further(self) -> tuple[FurtherOutcome, ...]:
        """The outcomes beside its own. The controls come first, as they do in a blinded study."""
        return *self.negative_controls, *self.secondary

    @property
    def transfer(self) -> str:
        """How sites share their models. Arms at different sites are compared through just one."""
        return "pooled" if self.external_controls else self.model.transfer

    @property
    def is_blind(self) -> bool:
        """Whether this is a blinded study's first step, whose rows have no outcomes."""
        return False

    def title(self, column: str, with_unit: bool = False) -> str:
        """What a reader is told that this `column` is, by its label or name, `with_unit` or not."""
        tables = [each for each in (self.treatment, self.outcome) if each.column == column]
        named = [
            *tables,
            *filter(None, (self.covariates.get(column), self.eligibility.get(column))),
        ]
        label = next((each.label for each in named if each.label), column)
        unit = next((each.unit for each in named if each.unit), None)
        return f"{label} ({unit})" if unit and with_unit else label

    def without(self, absent: Collection[str]) -> Self:
        """The study as its other sites run it, if those `absent` take no part. Its hash differs.

        A target site is never among them, since it is in no total.
        """
        absent = {*absent, *filter(None, [self.target])}
        if absent.isdisjoint(self.sites):
            return self
        sites, treatment = tuple(s for s in self.sites if s not in absent), self.treatment
        if isinstance(treatment.probability, dict):
            stated = {site: treatment.probability_at(site) for site in sites}
            treatment = treatment.model_copy(update={"probability": stated})
        changes: dict[str, Any] = {"sites": sites, "treatment": treatment}
        if self.target:
            return cast(Self, SourceStudy.model_construct(**(dict(self) | changes)))
        return self.model_copy(update=changes)

    @property
    def _width(self) -> int:
        return sum(max(1, len(covariate.levels) - 1) for covariate in self.covariates.values())

    def _faults(self) -> Iterator[str]:
        yield from self._column_faults()
        yield from self._conduct_faults()
        yield from self._probability_faults()
        yield from self._eligibility_faults()
        yield from self._subgroup_faults()
        yield from self._survival_faults()
        yield from self._estimator_faults()
        yield from self._privacy_faults()
        yield from arm_faults(self)
        yield from further_faults(self)
        yield from benchmark_faults(self)
        yield from code_faults(self)
        yield from analysis_faults(self)
        yield from self._question_faults()
        yield from self._target_faults()
        yield from external_faults(self)

    def _column_faults(self) -> Iterator[str]:
        for key in ("sites", "subgroups", "eligibility"):
            if twice := repeated(getattr(self, key)):
                yield f"{key}: {listed(twice)} is there twice (letter case does not count)."
        uses = {"treatment.column": self.treatment.column, "outcome.column": self.outcome.column}
        uses |= {f"outcome.{key}": name for key, name in self.outcome.time_columns.items()}
        uses |= {f"covariates.{printable(name)}": name for name in self.covariates}
        uses |= {"id": self.id} if self.id else {}
        uses |= {"cluster": self.cluster} if self.cluster else {}
        for column in repeated(uses.values()):
            keys = " and ".join(key for key, name in uses.items() if fold(name) == fold(column))
            yield f"{keys}: the column {quoted(column)} can play only one part. Remove the other."
        width = self._width
        if width > limits.MAX_ENCODED_COLUMNS:
            yield (
                f"covariates: with their levels they make {width:,} columns, and the limit is "
                f"{limits.MAX_ENCODED_COLUMNS:,}. Merge rare levels, or remove covariates."
            )

    def _conduct_faults(self) -> Iterator[str]:
        if self.sites and (self.min_sites or 0) > len(self.sites):
            yield f"min_sites: this is more than the {len(self.sites)} sites. Lower it."
        if self.privacy and self.blinded:
            yield "blinded: [privacy] gives no diagnostics to stop at. Remove one or the other."
        if self.privacy and self.min_sites:
            yield (
                "min_sites: under [privacy], a site learns whether it is large enough only once "
                "the run has begun, when none can be left out. Remove one or the other."
            )

    def _probability_faults(self) -> Iterator[str]:
        stated = self.treatment.probability
        if not isinstance(stated, dict) or not self.sites:
            return
        covered, sites = set(map(fold, stated)), set(map(fold, self.sites))
        if absent := [s for s in self.sites if fold(s) not in covered and s != self.target]:
            yield f"treatment.probability: there is none for {listed(absent)}. Give each site's."
        for name in stated:
            if fold(name) not in sites:
                hint = did_you_mean(name, self.sites) or " Remove it, or add it to sites."
                yield f"treatment.probability: {quoted(name)} is not one of the sites.{hint}"

    def _eligibility_faults(self) -> Iterator[str]:
        declared = {fold(name): covariate.levels for name, covariate in self.covariates.items()}
        declared[fold(self.treatment.column)] = self.treatment.labels
        for name, criterion in self.eligibility.items():
            levels = declared.get(fold(name), ())
            for level in criterion.levels:
                if levels and fold(level) not in map(fold, levels):
                    yield (
                        f"eligibility.{printable(name)}: {quoted(level)} is not one of that "
                        f"column's labels. Choose from {listed(levels)}."
                    )

    def _subgroup_faults(self) -> Iterator[str]:
        for name in self.subgroups:
            if name not in self.covariates:
                hint = did_you_mean(name, self.covariates) or " Declare it under [covariates]."
                yield f"subgroups: {quoted(name)} is not a covariate.{hint}"
            elif self.covariates[name].type == "continuous":
                yield (
                    f"subgroups: {quoted(name)} is continuous. "
                    "Name a categorical or binary covariate, such as a column of its bands."
                )

    def _survival_faults(self) -> Iterator[str]:
        mend = "or use a binary outcome at a time to which every patient was followed."
        if self.outcome.time_columns and self.confounding == "latent":
            yield f'confounding: "latent" cannot take a survival outcome. Write "measured", {mend}'

    def _estimator_faults(self) -> Iterator[str]:
        confounders = [name for name, c in self.covariates.items() if c.role == "confounder"]
        if self.confounding == "latent":
            if self.estimand != "ate":
                yield (
                    f'estimand: "{self.estimand}" needs confounding = "measured". '
                    "Remove one or the other."
                )
            return
        keys = [f"covariates.{printable(name)}.role" for name in confounders]
        keys += ["model.latent_dim"] if self.model.latent_dim else []
        keys += ["model.sampler"] if self.model.sampler != "variational" else []
        for key in keys:
            yield f'{key}: this is for confounding = "latent". Remove it, or change confounding.'

    def _question_faults(self) -> Iterator[str]:
        asked = {"outcome.better": self.outcome.better, "target": self.target}
        unable = {'confounding = "latent"': self.confounding == "latent", "[privacy]": self.privacy}
        for key in filter(asked.get, asked):
            for other in filter(unable.get, unable):
                yield f"{key}: a study with {other} cannot answer this. Remove one or the other."

    def _target_faults(self) -> Iterator[str]:
        if not self.target:
            return
        if self.sites and (fault := self.target_fault(self.sites)):
            yield fault
        unable = {
            "a survival outcome": self.outcome.time_columns,
            f'estimand = "{self.estimand}"': self.estimand != "ate",
            "secondary outcomes or negative controls": self.further,
            "benchmarks": self.benchmarks,
            "[[analyses]]": self.analyses,
            "blinded": self.blinded,
            "min_sites": self.min_sites,
        }
        for other in filter(unable.get, unable):
            yield f"target: a study with {other} cannot answer this. Remove one or the other."

    def target_fault(self, sites: Collection[str]) -> str | None:
        """Why a study at these `sites` could not have this plan's target, if it could not."""
        if self.target and self.target not in sites:
            hint = did_you_mean(self.target, sites) or " Add it to them."
            return f"target: {quoted(self.target)} is not one of the sites.{hint}"
        if self.target and len(sites) < 2:
            return "target: it is the only site. Add one that has treatments and outcomes."
        return None

    def _privacy_faults(self) -> Iterator[str]:
        if self.privacy and self.cluster:
            yield (
                "cluster: [privacy] protects single rows, and its intervals take them to be "
                "independent. Remove one or the other, or give one row for each cluster."
            )
        most, widest = limits.MAX_PRIVATE_COVARIATES, limits.MAX_PRIVATE_COLUMNS
        if self.privacy and (len(self.covariates) > most or self._width > widest):
            yield (
                f"covariates: [privacy] takes at most {most}, and {widest} columns with their "
                "levels. Each adds noise, so keep those that matter most."
            )
        columns: dict[str, Covariate | Outcome] = {"outcome": self.outcome}
        columns |= {f"secondary.{printable(each.name)}": each for each in self.secondary}
        columns |= {f"covariates.{printable(name)}": c for name, c in self.covariates.items()}
        for key, column in columns.items():
            if self.privacy and column.type == "continuous" and None in (column.min, column.max):
                yield (
                    f"{key}: [privacy] needs both min and max. "
                    "Choose them from what is known in general, not from the data."
                )
        proxies = sum(covariate.role == "proxy" for covariate in self.covariates.values())
        needed = 2 * (self.model.latent_dim or 1) + 1
        if self.privacy and self.confounding == "latent" and proxies < needed:
            yield (
                f'covariates: under [privacy], "latent" needs {needed} proxies (twice latent_dim, '
                f'and one more), and there are {proxies}. Add some, or use "measured".'
            )


class SourceStudy(Study):
    """A study with a target, as its other sites run it. Its `sites` are only those."""

    def _target_faults(self) -> Iterator[str]:
        yield from ()


def read_study(path: Path) -> Study:
    """The plan in the file at `path`."""
    return read_with_order(path)[0]


def read_with_order(plan: Path | Mapping[str, Any]) -> tuple[Study, list[str]]:
    """The `plan` in a file or a dict, and its criteria's names in the order written there."""
    if isinstance(plan, Mapping):
        table, name = as_table(plan, "the plan"), "the plan"
    else:
        table, name = read_toml(Path(plan)), str(plan)
    return checked_settings(table, Study, name), list(table.get("eligibility", ()))
