"""Under `latent`, find which covariates are proxies, and how well they measure the hidden z."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.latent.factors import MOST_DIMENSIONS
from causalrff.common.models.latent.measurement import Measurement
from causalrff.common.models.latent.screening import ColumnMoments, screen
from causalrff.common.queries.latent.proxies import PROXIES, MeasuredGroup, ProxyColumns
from causalrff.common.records import Array, Record, symmetric
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.peers import by_site
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class Proxies(Record):
    groups: tuple[MeasuredGroup, ...]  # none if there are not three proxies

    @property
    def covariates(self) -> Array:
        """Those that are proxies."""
        return self.groups[0].measurement.proxies if self.groups else np.zeros(0, np.int64)


def find_proxies(session: Session, fitted: Fit) -> Proxies:
    """The `session`'s measurement model, with each group's `fitted` models."""
    if session.study.confounding != "latent":
        return Proxies(())
    groups = [final.group for final in fitted.finals]
    study, chosen = session.study, ProxyColumns(session.study, groups[0])
    if len(np.unique(chosen.covariate[chosen.scored])) < 3 or not chosen.most_dimensions:
        return Proxies(())
    total = session.totals(PROXIES, by_site(groups, groups))[session.everybody].value
    marks, both = np.union1d(-1, chosen.gaps), symmetric(total.counts)

    def counts(gaps: Array) -> Array:
        return np.asarray(both[np.ix_(*[np.searchsorted(marks, gaps)] * 2)])

    # Each site's mean has used up one row.
    kept = max(1 - len(session.sites) / max(both[0, 0], 1), 0.01)
    moments = ColumnMoments(
        symmetric(total.products),
        counts(chosen.gaps) * kept,
        both[0, 0] * kept,
        chosen.covariate,
        chosen.scored,
    )
    most = min(study.model.latent_dim or MOST_DIMENSIONS, chosen.most_dimensions)
    if not (found := screen(moments, study.model.latent_dim, most)):
        return Proxies(())
    # A proxy's mark of a missing value stands among the direct columns.
    marks_only = np.isin(chosen.columns, chosen.gap_of)
    gaps = chosen.gap_of[found.proxies]
    measurement = Measurement(
        columns=chosen.columns,
        column_gaps=chosen.gaps,
        means=total.sums / np.maximum(np.diag(counts(chosen.gaps)), 1),
        weights=found.weights,
        proxies=found.proxies,
        gaps=gaps,
        loadings=found.factors.loadings,
        noise=found.factors.noise,
        direct=np.flatnonzero(~np.isin(chosen.covariate, found.proxies) | marks_only),
    )
    return Proxies(
        tuple(MeasuredGroup(final, measurement, counts(gaps)) for final in fitted.finals)
    )
