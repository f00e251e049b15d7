"""A study once its codes are chosen: they, and the number of codes, are further covariates."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from causalrff.common.study import limits
from causalrff.common.study.codes import CODE_COUNT, CODE_PREFIX
from causalrff.common.study.plan import Covariate, Study


class CodedStudy(Study):
    """Its last covariates are those of `CodeTable.covariates`."""

    def _faults(self) -> Iterator[str]:
        yield from ()  # the plan had none, and its limits are not for the codes


def coded_study(study: Study, chosen: Sequence[str]) -> Study:
    """What the sites run of a `study` after these codes are `chosen`."""
    # With bounds, no count is so high as to be taken for a slip.
    added = {CODE_COUNT: Covariate(type="continuous", min=0, max=limits.MAX_FILE_ROWS)}
    added |= dict.fromkeys((CODE_PREFIX + name for name in chosen), Covariate(type="binary"))
    changes: dict[str, Any] = {"covariates": study.covariates | added}
    return CodedStudy.model_construct(**(dict(study) | changes))


def plan_of(study: Study) -> Study:
    """The plan that gave this coded `study`."""
    own = dict(takewhile(lambda each: each[0] != CODE_COUNT, study.covariates.items()))
    changes: dict[str, Any] = {"covariates": own}
    return Study.model_construct(**(dict(study) | changes))
