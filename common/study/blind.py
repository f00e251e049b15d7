"""A blinded study's first step, as a study of its own in which nobody has the event."""

from typing import Any

import numpy as np

from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Outcome, Study


class BlindStudy(Study):
    """Only its propensity is fitted, at each site from its own rows and the others' signatures."""

    @property
    def is_blind(self) -> bool:
        return True


def blind_study(study: Study) -> Study:
    """What the sites run of a blinded `study` before it is unblinded."""
    if study.is_blind:
        return study
    transfer = "none" if study.model.transfer == "none" else "learned"
    changes: dict[str, Any] = {
        "outcome": Outcome(column=study.outcome.column, type="binary"),
        "confounding": "measured",
        "subgroups": (),
        "secondary": (),
        "model": study.model.model_copy(update={"transfer": transfer}),
    }
    return BlindStudy.model_construct(**(dict(study) | changes))


def blind_cohort(cohort: Cohort, study: Study) -> Cohort:
    """A `cohort` with the `study`'s negative controls, and only whether its outcome was recorded.

    It names what it keeps, so that nothing that is added to a cohort gets here unasked.
    """
    outcome = np.where(np.isnan(cohort.outcome), np.nan, 0.0)
    return Cohort(
        cohort.covariates,
        cohort.treatment,
        outcome,
        cohort.excluded,
        cohort.cluster,
        codes=cohort.codes,
        code_table=cohort.code_table,
        further=cohort.further[: len(study.negative_controls)],
    )
