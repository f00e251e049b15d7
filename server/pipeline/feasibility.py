"""The one round that asks whether a study is feasible, and the table that it gives."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from causalrff.common.errors import InputError, MalformedError, SiteError
from causalrff.common.queries.feasibility import (
    FEASIBILITY,
    Attrition,
    CriteriaOrder,
    attrition_shapes,
)
from causalrff.common.records import Array
from causalrff.common.results.feasibility import (
    Feasibility,
    LeftOut,
    PatientCount,
    SiteFeasibility,
)
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.federation import DirectFederation


def check_countable(study: Study, order: Sequence[str]) -> None:
    """Raise `InputError` unless sites may count for the `study`, with its criteria in `order`."""
    if study.privacy:
        raise InputError(
            "privacy: a plan with [privacy] lets no exact count leave a site. Count with a copy "
            "that has no [privacy], which the sites must approve as a plan of its own."
        )
    if sorted(order) != list(study.eligibility):
        raise InputError("the order of the criteria does not name each of the plan's once.")


def count_eligible(
    study: Study,
    order: Sequence[str],
    federation: DirectFederation,
    left_out: Callable[[], list[LeftOut]],
) -> Feasibility:
    """Ask each site how many patients it has.

    Args:
        study: The plan.
        order: The names of its criteria, in the order in which to apply them.
        federation: Its sites, of which any may give no reply.
        left_out: Afterwards, gives those sites.
    """
    request = CriteriaOrder(np.array([list(study.eligibility).index(c) for c in order], np.int64))
    asked = dict.fromkeys([s for s in federation.study.sites if s != study.target], request)
    replies = cast(dict[str, Attrition], federation.ask(FEASIBILITY, asked))
    for site, reply in replies.items():
        try:
            FEASIBILITY.check_reply(study, request, reply)
        except MalformedError as fault:
            raise SiteError(site, f"malformed reply to {FEASIBILITY.name}: {fault}") from None
    reasons = [study.exclusion_reasons[at] for at in (*request.places, len(order))]

    def summed(sites: Sequence[str]) -> SiteFeasibility:
        excluded, by_arm, eligible = (
            _sum(np.reshape([replies[site].arrays()[name] for site in sites], (-1, *shape)))
            for name, shape in attrition_shapes(study).items()
        )

        def count(rows: Array, arms: Array) -> PatientCount:
            rows_shown, *shown = (None if each < 0 else int(each) for each in (rows, *arms))
            return PatientCount(rows=rows_shown, arms=dict(zip(study.arms, shown, strict=True)))

        return SiteFeasibility(
            excluded=dict(zip(reasons, map(count, excluded, by_arm), strict=True)),
            eligible=count(_sum(eligible), eligible),
        )

    sites = {site: summed([site]) for site in sorted(replies)}
    return Feasibility(study=study, sites=sites, total=summed(list(sites)), left_out=left_out())


def _sum(counts: Array) -> Array:
    """Along the first axis. A sum with a withheld count is withheld."""
    return np.where((counts < 0).any(axis=0), -1, counts.sum(axis=0))
