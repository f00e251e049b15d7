"""A study of more than two arms, as one two-arm study for each comparison."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

from causalrff.common.results import Described, Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.comparisons import ArmChecks
from causalrff.common.results.diagnostics import Characteristic, Patients

FoundT = TypeVar("FoundT", bound=Results | Diagnostics)


def by_comparison(found: FoundT) -> list[FoundT]:
    """What was `found`, once for each comparison, with that arm as the treated and only one."""
    return [_only(found, each) for each in found.comparisons] if found.comparisons[1:] else [found]


def _only(found: FoundT, comparison: ArmChecks) -> FoundT:
    def treated(line: Patients | Characteristic) -> Patients | Characteristic:
        return line.model_copy(update={"treated": line.arms[comparison.arm]})

    tables = {key: table for key, table in comparison if key in type(found).model_fields}
    tables["sites"] = {site: treated(each) for site, each in found.sites.items()}
    tables["baseline"] = found.baseline and list(map(treated, found.baseline))
    tables |= {"total": treated(found.total), "comparisons": [comparison]}
    return cast(FoundT, found.model_copy(update=tables))


def arm_columns(found: Described) -> dict[str, str]:
    """The name and heading of each arm of what was `found`, in the order that tables have them."""
    if found.study.has_several_arms:
        return {arm: arm for arm in found.study.arms}
    return {"treated": "Treated", "control": "Control"}


def of_arm(line: Patients | Characteristic, arm: str) -> Any:
    """A `line`'s count or cell for an `arm` among the `arm_columns`."""
    return line.arms[arm] if line.arms else getattr(line, arm)


@dataclass(frozen=True)
class ArmWording:
    """How the two arms of a comparison are spoken of. Each dict has "treated" and "control"."""

    names: dict[str, str]  # in a sentence
    headings: dict[str, str]
    suffix: str = ""  # of a section's heading
    tag: str = ""  # of its id, and so of its figure's file

    @classmethod
    def of(cls, found: Described) -> Self:
        """For the first comparison of what was `found`."""
        if not found.study.has_several_arms:
            headings = arm_columns(found)
            return cls({arm: arm for arm in headings}, headings)
        arms, arm = found.study.arms, found.comparisons[0].arm
        names = {"treated": arm, "control": arms[0]}
        return cls(names, names, f" ({arm} against {arms[0]})", f"-arm{1 + arms.index(arm)}")

    @property
    def patients(self) -> dict[str, str]:
        """Before "patients". A label such as "none" would misread there without its quotes."""
        return {arm: f"“{name}”" if self.tag else name for arm, name in self.names.items()}

    @property
    def minus(self) -> str:
        """What a difference is, to start a heading."""
        return f"{self.headings['treated']} minus {self.names['control']}"
