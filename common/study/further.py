"""A plan's further outcomes: its negative controls and its secondary outcomes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from causalrff.common.names import fold, listed, quoted, repeated
from causalrff.common.study.tables import Name, Outcome

if TYPE_CHECKING:
    from causalrff.common.study.plan import Study


class FurtherOutcome(Outcome):
    """One of `[[secondary]]` or `[[negative_controls]]`."""

    name: Name

    @property
    def columns(self) -> tuple[str, ...]:
        """All that it reads."""
        return self.column, *self.time_columns.values()


def further_faults(study: "Study") -> Iterator[str]:
    """What is wrong with the further outcomes of a `study`."""
    lists = {"secondary": study.secondary, "negative_controls": study.negative_controls}
    if twice := repeated(each.name for each in study.further):
        yield f"{listed(twice)} names two outcomes (letter case does not count). Rename one."
    taken = [study.treatment.column, *study.covariates, *filter(None, (study.id, study.cluster))]
    others = set(map(fold, taken))
    for key, outcomes in lists.items():
        if outcomes and study.confounding == "latent":
            yield f'{key}: "latent" models one outcome. Give each a plan, or write "measured".'
        if outcomes and study.privacy and key != "secondary":
            yield f"{key}: [privacy] has no budget for them. List a few under [[secondary]]."
        for each in outcomes:
            shared = [name for name in each.columns if fold(name) in others]
            for column in shared + list(repeated(each.columns)):
                yield (
                    f"{key}: {quoted(each.name)} reads {quoted(column)}, and a column can play "
                    "only one part. Remove the other."
                )
    yield from _control_faults(study)


def _control_faults(study: "Study") -> Iterator[str]:
    """A blinded study reads its negative controls before it may read any other outcome."""
    outcomes = [study.outcome, *study.secondary]
    hidden = [each.column for each in outcomes]
    hidden += [name for each in outcomes for name in (each.time, each.end) if name] * study.blinded
    for control in study.negative_controls:
        for column in control.columns:
            if fold(column) in map(fold, hidden):
                yield (
                    f"negative_controls: {quoted(control.name)} reads {quoted(column)}, which "
                    "would show the effect on another outcome. Give it a column of its own."
                )
