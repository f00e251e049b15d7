"""The stages that fit a study's model, in order."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.heads import DRAW_COLUMNS, DRAWS, FULL
from causalrff.common.models.resampled import Fitted, LatentWeights
from causalrff.common.results.model import Model
from causalrff.server.pipeline.basis import build_heads
from causalrff.server.pipeline.describe import Description, describe
from causalrff.server.pipeline.fit import Fit, fit
from causalrff.server.pipeline.latent import (
    LatentEffects,
    LatentFit,
    average_latent,
    fit_latent,
    has_proxies,
)
from causalrff.server.pipeline.probe import Prior, probe
from causalrff.server.pipeline.refine import LearnedWaves, refine
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.tune import Tuning, tune


@dataclass(frozen=True)
class Training:
    """Each stage's result. The latent ones are absent under `measured`, and without proxies."""

    description: Description
    tuning: Tuning
    learned: LearnedWaves
    prior: Prior
    fit: Fit
    latent_fit: LatentFit | None
    latent_effects: LatentEffects | None

    def model(self, session: Session) -> Model:
        outcome, latent = self.fit.outcome, self.latent_fit
        # The draws hold the learned frequencies fixed, so their error joins the effect's intercept.
        head, draws = self.prior.heads.outcome, outcome[:, DRAW_COLUMNS].copy()
        errors = self.learned.effect_sd * session.random("wave error").standard_normal(DRAWS)
        draws[:, :, head.baseline_size] += errors / head.offset[head.baseline_size]
        fitted = Fitted(
            heads=self.prior.heads,
            treated_share=self.description.counts[:, 1] / self.description.rows,
            outcome=np.concatenate([outcome[:, [FULL]], draws], axis=1),
            propensity=self.fit.propensity[:, : FULL + 1].reshape(len(outcome), -1),
            latent=LatentWeights(latent.network, latent.levels, latent.weights) if latent else None,
        )
        return Model(session.study, session.sites, fitted)


def train(session: Session) -> Training:
    stage = session.stage
    description = stage("describe", Description, lambda: describe(session))
    tuning = stage("tune", Tuning, lambda: tune(session, description))
    learned = stage("refine", LearnedWaves, lambda: refine(session, description, tuning.parameters))
    prior = stage(
        "transfer",
        Prior,
        lambda: probe(session, build_heads(session, description, tuning.parameters, learned)),
    )
    fitted = stage("fit", Fit, lambda: fit(session, prior))
    if session.study.confounding == "measured" or not has_proxies(session, description):
        return Training(description, tuning, learned, prior, fitted, None, None)
    factors = prior.outcome.factors[0]
    latent = stage("latent fit", LatentFit, lambda: fit_latent(session, description, factors))
    effects = stage("latent effects", LatentEffects, lambda: average_latent(session, latent))
    return Training(description, tuning, learned, prior, fitted, latent, effects)
