"""Which of a plan's sites a run goes on without, and why."""

from collections.abc import Iterable

from causalrff.common.errors import SiteError
from causalrff.common.results.feasibility import LeftOut
from causalrff.common.study.plan import Study
from causalrff.proto.v1 import causalrff_pb2 as wire


class Roll:
    """The sites of a run of `study`, which can go on while it has the `needed` number of them."""

    def __init__(self, study: Study, needed: int) -> None:
        self._study, self._sites, self._needed = study, frozenset(study.sites), needed
        self._left_out: dict[str, LeftOut] = {}

    @property
    def left_out(self) -> list[LeftOut]:
        """In order of name."""
        return [each for _, each in sorted(self._left_out.copy().items())]

    def __contains__(self, site: str) -> bool:
        return site in self._sites and site not in self._left_out

    def can_spare(self, count: int) -> bool:
        """Whether the run can go on without a further `count` of sites."""
        return len(self._sites) - len(self._left_out) - count >= self._needed

    def lose(self, causes: Iterable[tuple[str, wire.Code, str]]) -> SiteError | None:
        """Go on without some sites, or give the error that ends the run.

        Each of `causes` has a site, its code, and the reason as a clause about "it".
        """
        lost = {
            site: LeftOut(site=site, code=wire.Code.Name(code).lower(), reason=reason)
            for site, code, reason in causes
        }
        if self.can_spare(len(lost)):
            self._left_out |= lost
            return None
        first, *others = lost.values()
        also = f" (also awaited: {', '.join(repr(each.site) for each in others)})" * bool(others)
        return SiteError(first.site, first.reason + also)
