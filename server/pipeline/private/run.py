"""A private study's stages, in order, and its model."""

import numpy as np

from causalrff.common.models.format1.heads import Heads
from causalrff.common.models.format1.resampled import ResampledModel
from causalrff.common.queries.private.features import EFFECT_GAIN
from causalrff.common.results import Results
from causalrff.common.results.model import Model
from causalrff.server.pipeline.private.census import NoisyCensus, take_census
from causalrff.server.pipeline.private.findings import findings
from causalrff.server.pipeline.private.fit import DRAWS, PrivateFit, fit_heads
from causalrff.server.pipeline.private.latent import LatentFit, fit_latent
from causalrff.server.pipeline.private.scoring import PrivateScores, score
from causalrff.server.pipeline.session import Session

WIDTH = 2.4  # of half a patient's interval, in the draws' standard deviations; chosen by simulation


def run_privately(session: Session) -> tuple[Results, Model]:
    """Run the `session`'s study under its [privacy]."""
    census = session.stage("describe", NoisyCensus, lambda: take_census(session))
    fit = session.stage("fit", PrivateFit, lambda: fit_heads(session, census))
    scores = session.stage("summarise", PrivateScores, lambda: score(session, census, fit))
    latent = None
    if session.study.confounding == "latent":
        latent = session.stage("latent fit", LatentFit, lambda: fit_latent(session, census))
    return findings(session, census, fit, scores, latent), _model(session, census, fit, latent)


def _model(
    session: Session, census: NoisyCensus, fit: PrivateFit, latent: LatentFit | None
) -> Model:
    """The latent model's effects are linear, so an outcome head can hold them too."""
    basis, shares, unseen = fit.basis, fit.treated_shares, fit.unseen[1]
    if latent is None or not latent.is_supported:
        head = basis.head(parts=2, noise=float(fit.misfit / basis.scaling.outcome_sd) ** 2)
        columns = np.concatenate([fit.outcome[None], fit.outcome + fit.errors])
        weights = columns.swapaxes(0, 1).reshape(len(shares), 1 + DRAWS, -1)
    else:
        head, weights, shares = latent.head(), latent.weights.copy(), census.treated_shares
        waves = slice(1 + basis.scaling.size, None)
        curvature = np.sqrt(fit.outcome[:, 1, waves] ** 2 @ fit.squares[waves])
        unseen = np.hypot(unseen, fit.slope * EFFECT_GAIN * curvature)
    # The effect may curve in ways that the model lacks, and its intervals allow for that.
    level = int(head.baseline_size)
    normals = session.random("unseen").standard_normal(DRAWS)
    shifts = np.outer(unseen, normals / normals.std(ddof=1))
    weights[:, 1:, level] += shifts / (fit.slope * head.offset[level])
    heads = Heads(basis.scaling, head, basis.head(parts=1) if fit.propensity.size else None)
    fitted = ResampledModel(heads, shares, weights, fit.propensity, np.array(WIDTH), None)
    return Model(session.study, session.sites, fitted)
