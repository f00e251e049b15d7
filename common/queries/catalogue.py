"""The closed list of what a site can be asked."""

from causalrff.common.queries.base import AnyQuery
from causalrff.common.queries.cells import CELLS, VOTE
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.describe import DESCRIBE
from causalrff.common.queries.fit import FIT
from causalrff.common.queries.keep import KEEP
from causalrff.common.queries.nominate import NOMINATE
from causalrff.common.queries.private.allowed import releases_for
from causalrff.common.queries.pursue import PURSUE
from causalrff.common.queries.ranks import RANKS
from causalrff.common.queries.scoring.omission import OMISSION
from causalrff.common.queries.scoring.profile import PROFILE
from causalrff.common.queries.scoring.score import SCORE, SITE_SCORE
from causalrff.common.queries.signature import SIGNATURE
from causalrff.common.queries.tally import TALLY
from causalrff.common.queries.tune import TUNE
from causalrff.common.study.plan import Study


def queries_for(study: Study) -> dict[str, AnyQuery]:
    """Those that the `study` allows, by name, in the order of their first use."""
    allowed: list[AnyQuery] = [CENSUS, TALLY, RANKS, CELLS, VOTE, DESCRIBE, TUNE, PURSUE]
    allowed += [SIGNATURE, FIT, NOMINATE, KEEP, PROFILE]
    allowed += [OMISSION] * (study.treatment.probability is None) + [SCORE, SITE_SCORE]
    return {query.name: query for query in (releases_for(study) if study.privacy else allowed)}
