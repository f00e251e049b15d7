"""[codes] in a study file: which of the sites' diagnosis and drug codes may be adjusted for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from causalrff.common.names import listed, printable, tidy
from causalrff.common.study import limits
from causalrff.common.study.settings_file import Whole
from causalrff.common.study.tables import Name, SettingsTable

if TYPE_CHECKING:
    from causalrff.common.study.plan import Study

CODE_COUNT = "number of codes"
"""The covariate that every study with codes gains."""
CODE_PREFIX = "code: "
"""What a chosen code's name follows, as a covariate."""


def _code_text(code: object) -> object:
    if isinstance(code, float):
        raise ValueError(f'put {code} in quotes. As a number, "250.00" could not be told from 250.')
    return str(code) if isinstance(code, int) else code


SortedCodes = Annotated[
    tuple[Annotated[Name, BeforeValidator(_code_text)], ...],
    Field(max_length=limits.MAX_CODES),
    AfterValidator(lambda codes: tuple(sorted(set(map(tidy, codes))))),
]


class CodeSettings(SettingsTable):
    column: Name = "code"  # of the long table, beside the plan's id
    vocabulary: SortedCodes = ()  # if it is empty, the sites name their common codes
    exclude: SortedCodes = ()
    # How many may be chosen. Schneeweiss and others (2009) chose 500.
    most: Whole = Field(default=500, ge=1, le=limits.MAX_COVARIATES)

    def _faults(self) -> Iterator[str]:
        if both := sorted({*self.vocabulary} & {*self.exclude}):
            yield f"{listed(both)} is in both vocabulary and exclude. Remove it from one."


def code_faults(study: "Study") -> Iterator[str]:
    """What keeps a `study` from using its [codes]."""
    if not study.codes:
        return
    if not study.id:
        yield (
            "codes: [codes] needs the column that joins the table of codes to the patients. "
            'Name it at the top of the file, as in id = "patient_id".'
        )
    unable = {
        "[privacy]": study.privacy,
        'confounding = "latent"': study.confounding == "latent",
        "target": study.target,
        "external_controls": study.external_controls,
    }
    for other in filter(unable.get, unable):
        yield f"codes: a study with {other} cannot use [codes]. Remove one or the other."
    for name in study.covariates:
        if name == CODE_COUNT or name.startswith(CODE_PREFIX):
            yield f"covariates.{printable(name)}: [codes] uses that name itself. Choose another."
