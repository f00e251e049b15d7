"""Which of a plan's sites a run goes on without, and why.

A total with a site, less a total without it, is that site's own. So a plan loses sites only before
its first request. Each site holds the coordinator to that, in every run of the plan.
"""

from collections.abc import Iterable

from pydantic import TypeAdapter

from causalrff.common.errors import RunError, SiteError
from causalrff.common.results.feasibility import LeftOut
from causalrff.common.study.plan import Study
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.run_store import LEFT_OUT, RunStore

_STORED = TypeAdapter(list[LeftOut])
_TOO_LATE = (
    ". The run cannot go on without it: a plan's sites are fixed before its first request, since "
    "totals with a site and without it would give that site's own. Going on takes a new plan "
    "without it, which each steward must weigh"
)


class Roll:
    """The sites of a run of `study`, whose `store` has them once they are fixed.

    A run that is only `counting` patients can do without any, and fixes nothing.
    """

    def __init__(self, study: Study, store: RunStore, counting: bool) -> None:
        self._study, self._store, self._sites = study, store, frozenset(study.sites)
        self._needed = 0 if counting else study.min_sites or len(study.sites)
        stored = None if counting else store.settled(study.plan_hash, LEFT_OUT)
        self._left_out = {each.site: each for each in _STORED.validate_json(stored or "[]")}
        self._fixed = stored is not None

    @property
    def left_out(self) -> list[LeftOut]:
        """In order of name."""
        return [each for _, each in sorted(self._left_out.copy().items())]

    def __contains__(self, site: str) -> bool:
        return site in self._sites and site not in self._left_out

    def can_spare(self, count: int) -> bool:
        """Whether the run can go on without a further `count` of sites."""
        return not self._fixed and len(self._sites) - len(self._left_out) - count >= self._needed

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
        cause = first.reason
        if others:
            cause += f" (also awaited: {', '.join(repr(each.site) for each in others)})"
        if self._study.min_sites and not self._fixed:
            cause += f". That leaves fewer sites than min_sites, which is {self._needed}"
        elif self._study.min_sites and first.code in ("withdrawn", "too_small", "absent", "ready"):
            cause += _TOO_LATE
        return SiteError(first.site, cause)

    def fix(self) -> Study:
        """Let no more sites go, and give the study among those that are left."""
        self._fixed = True
        return self._study.without(self._left_out)

    def store(self) -> None:
        """Hold every later run of the plan to the sites that are fixed."""
        if self._study.min_sites:
            own = _STORED.dump_json(self.left_out).decode()
            first = _STORED.validate_json(self._store.settle(self._study.plan_hash, LEFT_OUT, own))
            if {each.site for each in first} != self._left_out.keys():
                raise RunError("another run of this plan began first, with other sites. Try again.")
