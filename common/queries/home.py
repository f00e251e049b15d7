"""The last word of the shared fit, from which a site makes its own models."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.queries.base import Checked, Witness
from causalrff.common.queries.fit import FitState, Wanted
from causalrff.common.queries.group import PeerGroup
from causalrff.common.queries.home_fit import GroupPosterior, HomeFit
from causalrff.common.queries.home_model import HomeModel
from causalrff.common.queries.rows import Rows
from causalrff.common.records import expect, expect_shape, triangle_size


@dataclass(frozen=True, eq=False)
class FinalFit(Checked):
    """All that a site needs for its own models. A run has only one."""

    state: FitState
    posteriors: tuple[GroupPosterior, ...]  # one for each model

    @property
    def group(self) -> PeerGroup:
        return self.state.pool.group

    def terms(self, index: int) -> Terms:
        """Those that the model at this `index` chose."""
        return self.state.pool.candidates.take(self.posteriors[index].terms).terms

    def at_home(self, rows: Rows) -> dict[str, HomeModel]:
        """Each nuisance model by its name, on a site's `rows`."""

        def make() -> dict[str, HomeModel]:
            return {
                model.name: HomeFit(rows, self.state, self.posteriors[at], at).finished()
                for at, model in enumerate(self.group.kernels.models(rows.study))
            }

        return rows.latest("home", self.digest, make)

    def check(self, site: Witness) -> None:
        expect(len(self.posteriors) == len(self.state.paths), "there is not one fit for each model")
        for index, (each, path) in enumerate(zip(self.posteriors, self.state.paths, strict=True)):
            self.state.check_terms(index, each.terms)
            features = self.group.kernels.features(site.rows.study, index).size
            terms = len(each.terms)
            shared = self.group.shared_features(site.rows.study, index).max() if path.steps else 0
            expect_shape("variances", each.variances, features + terms)
            expect_shape("noise", each.noise)
            expect_shape("shift", each.shift, range(shared + terms, features + terms + 1))
            expect_shape("precision", each.precision, triangle_size(len(each.shift)))
            expect(np.all(each.variances > 0) and each.noise > 0, "a variance is out of range")
            expect(
                not path.steps or np.isin(each.terms, path.steps[-1].terms).all(),
                "a term was not tested",
            )
            expect(not path.steps or path.steps[-1].wanted != Wanted.LEADING, "the fit is rough")
        site.commit("final fit", self.digest)
