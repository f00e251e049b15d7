"""Keep: a site stores its own outcome model. Nothing leaves."""

from dataclasses import replace

from causalrff.common.models.fitted import SiteWeights
from causalrff.common.models.nuisance import COMPETING_EVENT, OUTCOME
from causalrff.common.queries.base import OwnQuery, Unasked
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Shapes
from causalrff.common.study.plan import Study


class KeepQuery(OwnQuery[FinalFit, Unasked]):
    name = "keep"
    sends = "Nothing. The site fits its own model from its group's, and keeps it."
    max_rounds = 1
    request = FinalFit
    reply = Unasked

    def reply_shapes(self, study: Study, request: FinalFit) -> Shapes:
        return {}

    def compute(self, rows: Rows, request: FinalFit) -> Unasked:
        return Unasked()

    def weights(self, rows: Rows, request: FinalFit) -> SiteWeights:
        """What the site with these `rows` keeps, for the fit in the `request`."""
        models = request.at_home(rows)
        kept, competing = models[OUTCOME].kept, models.get(COMPETING_EVENT)
        assert kept
        return replace(kept, competing=competing.kept if competing else None)


KEEP = KeepQuery()
