"""The queries of a study with [codes]."""

from causalrff.common.queries.base import AnyQuery
from causalrff.common.queries.codes.cells import CODE_CELLS, CODE_VOTE
from causalrff.common.queries.codes.choice import CODE_CHOICE
from causalrff.common.queries.codes.links import CODE_LINKS
from causalrff.common.queries.codes.vocabulary import CODE_CENSUS, CODE_NAMES, CODE_PRESENCE

CHOOSING: tuple[AnyQuery, ...] = (
    CODE_CENSUS,
    CODE_NAMES,
    CODE_PRESENCE,
    CODE_CELLS,
    CODE_VOTE,
    CODE_LINKS,
    CODE_CHOICE,
)
"""Those that come before all others, on rows whose codes are not yet covariates."""
