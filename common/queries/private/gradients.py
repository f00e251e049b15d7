"""Clipped gradients, in the model's weights and in waves that it lacks."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.privacy.exact import UnitRows, snap
from causalrff.common.queries.private.features import EFFECT_GAIN, PrivateBasis, PrivateModel, Waves
from causalrff.common.queries.private.release import Release
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.records import Array, Arrays, Record, Shapes, expect_shape
from causalrff.common.study.plan import Study

DESCENT_ROUNDS = 30
SCAN_ROUNDS = 3
PROBES = 64


def features_of(rows: Rows, chunk: Chunk, model: PrivateModel) -> Array:
    return rows.cached(chunk.index, lambda: model.basis.features(rows.study, chunk.covariates))


def _weighted(design: Array) -> UnitRows:
    """A long row's weight is 1/length², which bounds its part in the loss's curvature too."""
    design = snap(design)
    return UnitRows.of(design / np.maximum(np.einsum("ij,ij->i", design, design), 1)[:, None])


@dataclass(frozen=True, eq=False)
class DescendRequest(PrivateModel):
    reach: Array  # (): the outcome's residuals are divided by this, and clipped to ±1
    radii: Array  # (2,): the outcome's and the propensity's features are divided by these
    round: Array  # (), so that weights which come again get fresh noise


@dataclass(frozen=True, eq=False)
class NoisyGradients(Record):
    outcome: Array  # (2, features)
    outcome_misfit: Array  # (): the sum of squared clipped residuals
    propensity: Array  # (features,), or (0,) in a trial
    propensity_misfit: Array  # (), or (0,) in a trial


class Descend(Release[DescendRequest, NoisyGradients]):
    """Features and residuals are clipped apart.

    So a row's weight does not depend on its outcome, and a logistic fit stays unbiased.
    """

    name = "descend"
    sends = "The gradient of the model's loss, and the sum of its squared errors."
    max_rounds = DESCENT_ROUNDS
    request = DescendRequest
    reply = NoisyGradients

    def check_request(self, study: Study, request: DescendRequest) -> None:
        request.check(study)
        expect_shape("reach", request.reach)
        expect_shape("radii", request.radii, 2)
        expect_shape("round", request.round)

    def reply_shapes(self, study: Study, request: DescendRequest) -> Shapes:
        return {
            "outcome": request.outcome.shape,
            "outcome_misfit": (),
            "propensity": request.propensity.shape,
            "propensity_misfit": () if request.propensity.size else (0,),
        }

    def compute(self, rows: Rows, request: DescendRequest) -> NoisyGradients:
        rows.enter((request.basis.digest, float(request.share), *request.radii.tolist()))
        return super().compute(rows, request)

    def totals(self, rows: Rows, chunk: Chunk, request: DescendRequest) -> Arrays:
        study, features = rows.study, features_of(rows, chunk, request)

        def outcome_design() -> UnitRows:
            contrast = EFFECT_GAIN * (chunk.treatment - request.share)[:, None]
            return _weighted(np.hstack([features, contrast * features]) / request.radii[0])

        errors = request.outcomes(study, features, chunk.treatment) - chunk.outcome
        heads = {"outcome": (errors / request.reach, outcome_design)}
        if request.propensity.size:
            errors = request.chances(study, features) - chunk.treatment
            heads["propensity"] = errors, lambda: _weighted(features / request.radii[1])
        totals = {}
        for name, (errors, design) in heads.items():
            residuals = UnitRows.of(errors)
            totals[name] = rows.cached((name, chunk.index), design).total(residuals)
            totals[f"{name}_misfit"] = residuals.total(residuals)
        return totals


@dataclass(frozen=True, eq=False)
class CurvatureRequest(Record):
    basis: PrivateBasis
    radius: Array  # ()


@dataclass(frozen=True, eq=False)
class FeatureProducts(Record):
    products: Array  # (features, features), over the radius squared


class Curvature(Release[CurvatureRequest, FeatureProducts]):
    name = "curvature"
    sends = "Summed cross-products of the model's features, which set the length of its steps."
    max_rounds = 2
    request = CurvatureRequest
    reply = FeatureProducts

    def check_request(self, study: Study, request: CurvatureRequest) -> None:
        request.basis.check(study)
        expect_shape("radius", request.radius)

    def reply_shapes(self, study: Study, request: CurvatureRequest) -> Shapes:
        return {"products": (request.basis.size,) * 2}

    def totals(self, rows: Rows, chunk: Chunk, request: CurvatureRequest) -> Arrays:
        features = request.basis.features(rows.study, chunk.covariates)
        unit = UnitRows.of(features / request.radius)
        return {"products": unit.total(unit)}


@dataclass(frozen=True, eq=False)
class ScanRequest(PrivateModel):
    probes: Waves
    reach: Array  # ()
    radius: Array  # ()


@dataclass(frozen=True, eq=False)
class Spectrum(Record):
    baseline: Array  # (2, probes): by cosine, and by sine
    effect: Array  # (2, probes)


class Scan(Release[ScanRequest, Spectrum]):
    name = "scan"
    sends = "The gradient of the model's loss in random Fourier features that it does not yet have."
    max_rounds = SCAN_ROUNDS
    request = ScanRequest
    reply = Spectrum

    def check_request(self, study: Study, request: ScanRequest) -> None:
        request.check(study)
        request.probes.check(request.basis.scaling.size, PROBES)
        expect_shape("reach", request.reach)
        expect_shape("radius", request.radius)

    def reply_shapes(self, study: Study, request: ScanRequest) -> Shapes:
        return dict.fromkeys(("baseline", "effect"), (2, len(request.probes.damping)))

    def totals(self, rows: Rows, chunk: Chunk, request: ScanRequest) -> Arrays:
        study, basis = rows.study, request.basis
        fitted = request.outcomes(study, basis.features(study, chunk.covariates), chunk.treatment)
        residuals = np.clip((fitted - chunk.outcome) / request.reach, -1, 1)
        contrast = (chunk.treatment - request.share) / np.maximum(request.share, 1 - request.share)
        inputs = snap(basis.scaling.inputs(study, chunk.covariates))
        waves = UnitRows.of(request.probes(inputs) / request.radius)
        return {
            "baseline": waves.total(UnitRows.of(residuals)),
            "effect": waves.total(UnitRows.of(residuals * contrast)),
        }


class Bend(Scan):
    """A scan with a budget of its own, for the few waves that lie along single columns."""

    name = "bend"
    sends = "The gradient of the model's loss in a curve of each numeric covariate."
    max_rounds = 1


DESCEND, CURVATURE, BEND, SCAN = Descend(), Curvature(), Bend(), Scan()
