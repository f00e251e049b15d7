"""The tables of a study file, each checked by itself."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from causalrff.common.errors import InputError
from causalrff.common.names import did_you_mean, fold, listed, quoted, repeated
from causalrff.common.study import limits
from causalrff.common.study.outcomes import OUTCOME_TYPES, OutcomeType
from causalrff.common.study.settings_file import Number, Settings, Whole, refuse


def _as_text(label: object) -> object:
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    return str(label) if isinstance(label, float) else label


def check_name(name: str) -> str:
    """Give back a `name`, or raise `ValueError` if a plan may not use it."""
    if not fold(name):
        raise ValueError("this cannot be blank.")
    if len(name) > limits.MAX_NAME_LENGTH:
        raise ValueError(f"{quoted(name)} is past the limit of {limits.MAX_NAME_LENGTH} letters.")
    if any(c < " " or "\x7f" <= c <= "\x9f" for c in name):
        raise ValueError(f"{quoted(name)} holds a control character. Remove it.")
    return name


Name = Annotated[str, AfterValidator(check_name)]
Label = Annotated[Name, BeforeValidator(_as_text)]
SortedLabels = Annotated[tuple[Label, ...], AfterValidator(lambda labels: tuple(sorted(labels)))]
Code = Annotated[str, BeforeValidator(_as_text)]  # a site's own label, which may be blank
Bound = Annotated[Number, Field(ge=-limits.MAX_MAGNITUDE, le=limits.MAX_MAGNITUDE)]
Probability = Annotated[Number, Field(gt=0, lt=1)]
_ROUNDED_SUM = 0.021  # six equal arms at 0.17 each add up to 1.02


def _allocation(given: object) -> float | tuple[float, ...]:
    """A probability of treatment, or one for each arm. Of two arms', the second says it all."""
    # Left to a union, one slip would be reported once for each of its forms.
    if not isinstance(given, list | tuple):
        return float(TypeAdapter(Probability).validate_python(given))
    each = TypeAdapter(tuple[Probability, ...]).validate_python(given)
    if len(each) < 2 or abs(sum(each) - 1) > _ROUNDED_SUM:
        raise ValueError("a list needs one probability for each arm, and they must add up to 1.")
    return each if each[2:] else each[1] / sum(each)


Allocation = Annotated[float | tuple[float, ...], BeforeValidator(_allocation)]
SiteProbabilities = Annotated[
    dict[Label, Allocation], Field(min_length=1, max_length=limits.MAX_SITES)
]
KernelName = Literal["gaussian", "matern32", "matern52", "laplacian"]
# A year is the Julian one, as is usual in survival analysis, and a month is a twelfth of it.
DAYS_IN = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


class SettingsTable(Settings):
    """A table whose keys must agree with one another."""

    def _faults(self) -> Iterator[str]:
        yield from ()

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        refuse(self._faults())
        return self


class ColumnTable(SettingsTable):
    """A table about one column, which the report calls by any `label`, with any `unit`."""

    label: Name | None = None
    unit: Name | None = None


def _bound_faults(low: float | None, high: float | None, kind: str) -> Iterator[str]:
    if kind != "continuous" and (low, high) != (None, None):
        yield 'min and max are for type = "continuous". Remove them, or change the type.'
    elif low is not None and high is not None and low >= high:
        yield f"min ({low:g}) must be less than max ({high:g})."


def _level_faults(levels: Sequence[str]) -> Iterator[str]:
    if twice := repeated(levels):
        yield f"levels has {listed(twice)} twice (letter case and spaces do not count). Keep one."


class Treatment(ColumnTable):
    column: Name
    treated: Label = "1"
    control: Label = "0"
    arms: tuple[Label, ...] = Field(default=(), max_length=limits.MAX_ARMS)  # in place of those
    probability: Allocation | SiteProbabilities | None = None

    @field_validator("probability", mode="before")
    @classmethod
    def _one_form(cls, given: object) -> object:
        # Left to the union, one slip would be reported once for each of its forms.
        form: Any = SiteProbabilities if isinstance(given, dict) else Allocation | None
        return TypeAdapter(form).validate_python(given)

    @property
    def labels(self) -> tuple[str, ...]:
        """Those of its column, starting with the reference's."""
        return self.arms or (self.control, self.treated)

    @property
    def compared(self) -> str:
        """Which arms it compares, in words."""
        reference, *others, last = self.labels
        return f"{', '.join(others)}{' and ' * bool(others)}{last} against {reference}"

    def shares_at(self, site: str) -> tuple[float, ...] | None:
        """Each arm's stated probability at `site`, or None if the plan states none."""
        stated = self.probability_at(site)
        if isinstance(stated, tuple):
            return tuple(each / sum(stated) for each in stated)
        return None if stated is None else (1 - stated, stated)

    def probability_at(self, site: str) -> float | tuple[float, ...] | None:
        """The `probability` as it is stated for `site`, or None if the plan states none."""
        if not isinstance(self.probability, dict):
            return self.probability
        for name, probability in self.probability.items():
            if fold(name) == fold(site):
                return probability
        raise InputError(
            f"treatment.probability has no entry for the site {quoted(site)}. "
            f"Add one beside those for {listed(self.probability)}."
        )

    def _faults(self) -> Iterator[str]:
        if isinstance(self.probability, dict) and (twice := repeated(self.probability)):
            yield f"probability has {listed(twice)} twice (letter case does not count). Keep one."
        if repeated([self.treated, self.control]):
            yield f"treated and control are both {quoted(self.treated)}. Give each arm's label."
        if self.arms and (self.treated, self.control) != ("1", "0"):
            yield "arms takes the place of treated and control. Remove one or the others."
        if len(self.arms) == 1:
            yield 'arms needs two labels or more, the reference first, such as ["none", "low"].'
        if twice := repeated(self.arms):
            yield f"arms has {listed(twice)} twice (letter case and spaces do not count). Keep one."
        yield from self._allocation_faults()

    def _allocation_faults(self) -> Iterator[str]:
        stated, arms = self.probability, max(len(self.labels), 2)
        every = stated.values() if isinstance(stated, dict) else filter(None, [stated])
        if any(arms != (len(each) if isinstance(each, tuple) else 2) for each in every):
            yield (
                f"probability needs one number for each of the {arms} arms, in their order, such "
                f"as {[round(1 / arms, 3)] * arms}. If sites differ, give such a list for each."
            )


class Outcome(ColumnTable):
    """What happens to a patient: a number, an event, or the time to one."""

    column: Name
    type: Literal["continuous", "binary", "survival"]
    event: Label = "1"
    no_event: Label = "0"
    min: Bound | None = None
    max: Bound | None = None
    time: Name | None = None
    start: Name | None = None
    end: Name | None = None
    censored: Label = "0"
    competing: SortedLabels = Field(default=(), max_length=limits.MAX_LEVELS)
    horizon: Number | None = Field(default=None, gt=0, le=limits.MAX_MAGNITUDE)
    better: Literal["lower", "higher"] | None = None  # if it is given, the study asks whom to treat

    @model_validator(mode="before")
    @classmethod
    def _days_by_default(cls, given: Any) -> Any:
        # A default that is written out must leave the plan's hash as it is.
        if isinstance(given, dict) and (given.get("type"), given.get("unit")) == (
            "survival",
            "days",
        ):
            return given | {"unit": None}
        return given

    @property
    def time_unit(self) -> str:
        """That of a survival outcome's times."""
        return self.unit or "days"

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of its column, starting with that for no event; or none, if it is a number."""
        if self.type == "survival":
            return self.censored, self.event, *self.competing
        return (self.no_event, self.event) if self.type == "binary" else ()

    @property
    def time_columns(self) -> dict[str, str]:
        """The columns that give a patient's follow-up, by their keys: time, or start and end."""
        columns = {"time": self.time, "start": self.start, "end": self.end}
        return {key: column for key, column in columns.items() if column}

    @property
    def kind(self) -> OutcomeType:
        """What the type means."""
        return OUTCOME_TYPES[self.type]

    def _faults(self) -> Iterator[str]:
        yield from _bound_faults(self.min, self.max, self.type)
        if self.type == "survival":
            yield from self._survival_faults()
            return
        keys = ("time", "start", "end", "censored", "competing", "horizon")
        for key in keys:
            if getattr(self, key) != Outcome.model_fields[key].default:
                yield f'{key} is for type = "survival". Remove it, or change the type.'
        if self.type == "continuous" and (self.event, self.no_event) != ("1", "0"):
            yield 'event and no_event are for type = "binary". Remove them, or change the type.'
        elif repeated([self.event, self.no_event]):
            yield f"event and no_event are both {quoted(self.event)}. Give each its own label."

    def _survival_faults(self) -> Iterator[str]:
        if list(self.time_columns) not in (["time"], ["start", "end"]):
            yield "give either time (a column of numbers), or start and end (two columns of dates)."
        if self.time_unit not in DAYS_IN:
            hint = did_you_mean(self.time_unit, DAYS_IN)
            yield f"unit: {quoted(self.time_unit)} is not one of {listed(DAYS_IN)}.{hint}"
        if self.horizon is None:
            yield "horizon is required: the time by which to compare risks, such as horizon = 365."
        if self.no_event != "0":
            yield 'no_event is for type = "binary". Here, write censored instead.'
        if twice := repeated(self.labels):
            yield (
                f"{listed(twice)} is there twice among event (by default 1), censored (by default "
                "0) and competing. Give each its own label."
            )


class Covariate(ColumnTable):
    type: Literal["continuous", "categorical", "binary"]
    min: Bound | None = None
    max: Bound | None = None
    levels: tuple[Label, ...] = Field(default=(), max_length=limits.MAX_LEVELS)
    role: Literal["proxy", "confounder"] = "proxy"

    @property
    def level_names(self) -> tuple[str, ...]:
        """Its labels in the order of their codes, or none if it is continuous."""
        return () if self.type == "continuous" else self.levels or ("no", "yes")

    def _faults(self) -> Iterator[str]:
        yield from _bound_faults(self.min, self.max, self.type)
        yield from _level_faults(self.levels)
        if self.type == "categorical" and len(self.levels) < 2:
            yield 'a categorical covariate needs two levels or more, such as levels = ["F", "M"].'
        if self.type != "categorical" and self.levels:
            yield 'levels are for type = "categorical". Remove them, or change the type.'


class Criterion(ColumnTable):
    min: Bound | None = None
    max: Bound | None = None
    levels: SortedLabels = Field(default=(), max_length=limits.MAX_SITES)

    def _faults(self) -> Iterator[str]:
        yield from _level_faults(self.levels)
        if bool(self.levels) == ((self.min, self.max) != (None, None)):
            yield "give either levels, or one or both of min and max."
        if self.min is not None and self.max is not None and self.min > self.max:
            yield f"min ({self.min:g}) is above max ({self.max:g}), so nobody is eligible."


class ModelSettings(SettingsTable):
    kernel: KernelName = "gaussian"
    frequencies: Whole = Field(default=256, ge=1, le=limits.MAX_FREQUENCIES)
    transfer: Literal["learned", "pooled", "none"] = "learned"
    latent_dim: Whole | None = Field(default=None, ge=1, le=limits.MAX_LATENT_DIM)
    sampler: Literal["variational", "metropolis"] = "variational"


class Privacy(SettingsTable):
    """The (ε, δ) that each site may spend on each of its patients in one run."""

    epsilon: Number = Field(ge=0.001, le=1e9)  # beyond these the noise does not fit its integers
    delta: Number = Field(gt=0, lt=1)
