"""The choice of codes. A site keeps it, and answers every later query with them as covariates."""

from dataclasses import dataclass

from causalrff.common.queries.base import Checked, OwnQuery, Unasked, Witness
from causalrff.common.queries.codes.links import LinkRequest
from causalrff.common.queries.codes.residuals import HomeResiduals
from causalrff.common.queries.codes.sums import CodeSums
from causalrff.common.queries.codes.vocabulary import CodeNames
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes
from causalrff.common.study.plan import Study

CHOICE = "choice of codes"  # what a site commits to, in both steps of a blinded study


@dataclass(frozen=True, eq=False)
class CodeChoice(Record):
    vocabulary: CodeNames
    flags: Array  # (codes,), from the vote
    chosen: Array  # places in the vocabulary

    @classmethod
    def of(cls, last: LinkRequest) -> "CodeChoice":
        """That of the codes in the `last` request."""
        names = CodeNames.of(last.clearance.vocabulary.names)
        return cls(names, last.clearance.flags[:-1], last.chosen)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the chosen codes."""
        return tuple(self.vocabulary.names[at] for at in self.chosen)

    @property
    def commitment(self) -> bytes:
        """What a site keeps, from which `chosen_in` gives the names."""
        return "\n".join([self.digest.hex(), *self.names]).encode()


def chosen_in(commitment: bytes) -> list[str]:
    """The names of the chosen codes, from a `CodeChoice`'s `commitment`."""
    return commitment.decode().split("\n")[1:]


@dataclass(frozen=True, eq=False)
class ChoiceRequest(Checked):
    last: LinkRequest

    def check(self, site: Witness) -> None:
        site.commit(CHOICE, CodeChoice.of(self.last).commitment)


class CodeChoiceQuery(OwnQuery[ChoiceRequest, Unasked]):
    name = "code_choice"
    sends = (
        "Nothing. From here on, the chosen codes and each patient's number of codes are covariates "
        "like the others."
    )
    max_rounds = 1
    request = ChoiceRequest
    reply = Unasked

    def reply_shapes(self, study: Study, request: ChoiceRequest) -> Shapes:
        return {}

    def compute(self, rows: Rows, request: ChoiceRequest) -> Unasked:
        rows.forget(CodeSums)
        rows.forget(HomeResiduals)
        return Unasked()


CODE_CHOICE = CodeChoiceQuery()
