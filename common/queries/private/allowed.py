"""The closed list of what a site can be asked under [privacy]."""

from typing import Any

from causalrff.common.privacy.budget import shares
from causalrff.common.queries.private.census import CORRELATE, COUNT, GAUGE, LOCATE, TALLY
from causalrff.common.queries.private.gradients import BEND, CURVATURE, DESCEND, SCAN
from causalrff.common.queries.private.release import Release
from causalrff.common.queries.private.scores import SCORE
from causalrff.common.study.plan import Study


def releases_for(study: Study) -> list[Release[Any, Any]]:
    """Those that the plan's budget pays for, in the order of their first use."""
    census: list[Release[Any, Any]] = [COUNT, TALLY, LOCATE, GAUGE, CORRELATE]
    every = [*census, DESCEND, BEND, CURVATURE, SCAN, SCORE]
    return [release for release in every if release.name in shares(study)]
