"""The tuned kernels, from which each site derives the run's one set of features for itself."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from causalrff.common.kernels.evidence import COUPLING, RELEVANCES
from causalrff.common.kernels.features import Features, PartKernel, principal_features
from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.kernels.terms import Terms
from causalrff.common.models.design import Design
from causalrff.common.models.nuisance import OUTCOME, RECORDED, NuisanceModel, nuisance_models
from causalrff.common.queries.base import Checked, Witness
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.lending import budgets, is_one_for_all, reserves
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.tune import TuneRequest
from causalrff.common.records import Array, expect, expect_shape
from causalrff.common.study.plan import Study

MOST_DIRECTIONS = 8
# Along a learned direction, in radians per standard deviation: a half, one and one and a half waves
# over the middle 95% of the patients.
LEARNED_FREQUENCIES = np.array([0.75, 1.5, 2.25])
# Events say so much less of an effect than of a baseline that the baseline sets the relevances. An
# input that it does without keeps the untuned one, in case it modifies the effect on a hazard.
_LEAST_HAZARD_RELEVANCE = 1.0
# From here on arithmetic is most of a study's time, and no one feature moves a row's fit far.
_LARGE_STUDY_ROWS = 10_000
# A direction is left out if all the rows would bring less than this share s of its prior precision.
# That costs s² times the error of one well-known weight. The more rows, the surer the variances and
# the less such errors can confound, so s rises from the second value to the third with the rows.
_LEAST_INFORMATION, _LEAST_IF_LARGE, _LEAST_IF_LARGEST = 0.003, 0.05, 0.5


@dataclass(frozen=True, eq=False)
class TunedKernels(Checked):
    """Features are derived, not sent, so that no coordinator can shape one to fit a patient."""

    tuned: TuneRequest
    directions: Array  # (inputs, directions) along which the outcome bends, each of variance 1
    amplitudes: Array  # (arms, directions): the prior SD of each part's features along each

    @property
    def basis(self) -> Basis:
        return self.tuned.basis

    @property
    def layout(self) -> Layout:
        return self.basis.layout

    @property
    def is_large(self) -> bool:
        """Whether the study has the rows for which shortcuts are both safe and worth taking."""
        return bool(self.layout.roster.rows.sum() >= _LARGE_STUDY_ROWS)

    def models(self, study: Study) -> list[NuisanceModel]:
        """The nuisance models of the `study`."""
        return nuisance_models(study, self.layout.roster.outcomes_missing)

    def noise(self, index: int) -> float:
        """The variance of the standardised target about the model with this `index`."""
        return float(np.exp(self.tuned.parameters[index, 0]))

    def features(self, study: Study, index: int) -> Features:
        """Those of the `study`'s model at this `index`."""
        model, settings = self.models(study)[index], study.model
        keys = model.name, model.parts, settings.kernel, settings.frequencies
        return _features(self, index, *keys)

    def design(self, study: Study, index: int, own: Array, terms: Terms) -> Design:
        """That of the `study`'s model at this `index`, with these `own` inputs and `terms`."""
        features, layout = self.features(study, index), self.layout
        shares = layout.roster.arm_shares
        return Design(
            layout.inputs,
            self.basis.standardiser,
            features,
            terms,
            np.flatnonzero(own),
            shares,
            np.array(self.tuned.parameters[index, COUPLING]),
        )

    def check(self, site: Witness) -> None:
        inputs = self.basis.standardiser.inputs
        expect_shape("directions", self.directions, inputs, range(MOST_DIRECTIONS + 1))
        expect_shape("amplitudes", self.amplitudes, len(site.rows.arms), self.directions.shape[1])
        spread = np.sum(
            self.directions * (self.basis.covariance[:inputs, :inputs] @ self.directions), 0
        )
        expect(
            np.all(spread < 1.01) and np.all(np.abs(self.amplitudes) <= 2),
            "a direction is out of range",
        )
        site.commit("features", self.digest)


@lru_cache(maxsize=16)  # sites in one process derive them once
def _features(
    kernels: TunedKernels, index: int, model: str, parts: int, kernel: str, count: int
) -> Features:
    basis, parameters = kernels.basis, np.exp(kernels.tuned.parameters[index])
    roster, inputs = basis.layout.roster, basis.standardiser.inputs
    # Every study has the same draw, so that nobody can shop among seeds for a result.
    drawn = KERNELS[kernel].frequencies(np.random.default_rng(index), inputs, count)
    learned = slice(None if model == OUTCOME else 0)
    information = (
        roster.rows.sum()
        / parameters[0]
        * np.append(1, (roster.arm_shares * (1 - roster.arm_shares))[1:])
    )
    priors = [
        PartKernel(
            parameters[4:7] if part else parameters[1:4],
            np.repeat(kernels.amplitudes[part, learned], len(LEARNED_FREQUENCIES)),
            information[part],
            _LEAST_HAZARD_RELEVANCE if part and basis.layout.intervals else 0.0,
        )
        for part in range(parts)
    ]
    frequencies = np.kron(kernels.directions[:, learned], LEARNED_FREQUENCIES)
    # Always enough for every linear column. Past that, the cost grows with the square.
    most = max(len(basis.covariance) + 100, min(400, 200 * count // 256))
    if model == RECORDED:  # which only weights what the outcome model leaves
        most = len(basis.covariance) + 50
    relevance = parameters[RELEVANCES:]
    least = _LEAST_INFORMATION
    if kernels.is_large:
        least = min(_LEAST_IF_LARGE * roster.rows.sum() / _LARGE_STUDY_ROWS, _LEAST_IF_LARGEST)
    found = principal_features(
        priors, basis.standardiser, basis.covariance, relevance, drawn, frequencies, most, least
    )
    if is_one_for_all(roster, model):
        lent = budgets(roster, roster.everybody, model) - reserves(roster, roster.everybody)
        return found.common(int(lent.max()))
    return found
