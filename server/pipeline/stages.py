"""A study from its first round to its results. Each stage takes what earlier ones returned."""

from dataclasses import replace

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.further.cells import OBJECTIONS
from causalrff.common.queries.further.score import FurtherSums, OutcomeSums
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.records import zeros
from causalrff.common.results import Results
from causalrff.common.results.model import Model
from causalrff.server.pipeline.allocation import check_counts
from causalrff.server.pipeline.analyses import score_analyses
from causalrff.server.pipeline.blinding import (
    BlindSession,
    Unblind,
    diagnose,
    stay_blinded,
    tell_unblinded,
)
from causalrff.server.pipeline.census import Census, take_census
from causalrff.server.pipeline.coded_federation import CodedFederation
from causalrff.server.pipeline.codes import ChosenCodes, balance_codes, choose_codes
from causalrff.server.pipeline.denoise import NoisySession
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.federation import Federation
from causalrff.server.pipeline.fit import Fit, fit
from causalrff.server.pipeline.further import FurtherScores, score_further
from causalrff.server.pipeline.infer.analyses import with_analyses
from causalrff.server.pipeline.infer.bounds import with_bounds
from causalrff.server.pipeline.infer.codes import with_code_table
from causalrff.server.pipeline.infer.comparisons import joined_results
from causalrff.server.pipeline.infer.findings import final_model, findings
from causalrff.server.pipeline.infer.further import with_further
from causalrff.server.pipeline.infer.manifest import manifest
from causalrff.server.pipeline.infer.noise import noisy_findings
from causalrff.server.pipeline.infer.targeting import with_targeting
from causalrff.server.pipeline.infer.transport import with_target
from causalrff.server.pipeline.intervals import cut_time
from causalrff.server.pipeline.latent import HiddenBias, fit_latent
from causalrff.server.pipeline.levels import Levels, estimate_levels
from causalrff.server.pipeline.noisy.describe import describe_noisily, made_up_rows
from causalrff.server.pipeline.noisy.fit import NoisyModels, fit_noisily
from causalrff.server.pipeline.noisy.latent import Hidden, fit_latent_noisily
from causalrff.server.pipeline.noisy.score import score_noisily, secondary_sums
from causalrff.server.pipeline.peers import Peers, find_peers
from causalrff.server.pipeline.proxies import Proxies, find_proxies
from causalrff.server.pipeline.pursue import pursue
from causalrff.server.pipeline.ranks import rank_columns
from causalrff.server.pipeline.score import Scores, score
from causalrff.server.pipeline.session import Progress, Session
from causalrff.server.pipeline.strength import measure_strength
from causalrff.server.pipeline.targeting import TargetingSums, find_whom_to_treat
from causalrff.server.pipeline.transport import Transport, transport
from causalrff.server.pipeline.tune import Tuning, tune


def estimate(
    federation: Federation, progress: Progress, unblind: Unblind = stay_blinded
) -> tuple[Results, Model]:
    """Run the `federation`'s study, and tell `progress` of each round.

    A blinded study first gives its diagnostics to `unblind`, and goes on when that returns.
    The same study and replies always give the same requests, and so the same result.
    """
    if federation.study.privacy:
        return _estimate_with_noise(federation, progress)
    session = Session(federation, progress)
    codes = None
    if session.study.codes:
        # A blinded study's design is fixed before any outcome is used, and so are its codes.
        early = BlindSession(federation, progress) if session.study.blinded else session
        codes = early.stage("codes", ChosenCodes, lambda: choose_codes(early))
        federation = CodedFederation(federation, codes.choice.names)
        session = Session(federation, progress)
        session.costs = early.costs
    if not session.study.blinded:
        return _estimate(session, codes)
    first = BlindSession(federation, progress)
    first.costs = session.costs
    blinding = unblind(diagnose(first, codes))
    session.costs, session.profiles = first.costs, first.profiles
    session.stage("unblind", Unasked, lambda: tell_unblinded(session))
    results, model = _estimate(session, codes)
    return results.model_copy(update={"blinding": blinding}), model


def _lay_out(session: Session) -> tuple[Census, Layout]:
    census = session.stage("census", Census, lambda: take_census(session))
    check_counts(session.study, census.roster, session.count_noise)
    intervals = None
    if session.study.outcome.kind.is_timed:
        intervals = session.stage("intervals", Intervals, lambda: cut_time(session, census.roster))
    return census, session.stage("ranks", Layout, lambda: rank_columns(session, census, intervals))


def _estimate(session: Session, codes: ChosenCodes | None) -> tuple[Results, Model]:
    (census, layout), levels = _lay_out(session), None
    basis = session.stage("describe", Basis, lambda: describe(session, census, layout))
    tuning = session.stage("tune", Tuning, lambda: tune(session, basis))
    kernels = session.stage("pursue", TunedKernels, lambda: pursue(session, tuning.best))
    peers = session.stage("peers", Peers, lambda: find_peers(session, kernels))
    fitted = session.stage("fit", Fit, lambda: fit(session, peers))
    if layout.intervals:
        levels = session.stage("levels", Levels, lambda: estimate_levels(session, fitted))
    proxies = session.stage("proxies", Proxies, lambda: find_proxies(session, fitted))
    scores = session.stage("score", Scores, lambda: score(session, basis, fitted, proxies, levels))
    latent = None
    if proxies.groups:
        latent = session.stage("latent", HiddenBias, lambda: fit_latent(session, proxies, scores))
    further = score_further(session, fitted, scores.scoring)
    strength = measure_strength(session, fitted, scores.scoring)
    variants = score_analyses(session, fitted, scores.scoring)
    balance = balance_codes(session, codes, fitted, scores.scoring) if codes else None
    whom = carried = None
    if session.study.target:
        carried = session.stage(
            "transport", Transport, lambda: transport(session, census, fitted, scores.scoring)
        )
    if session.study.outcome.better:
        whom = session.stage(
            "targeting", TargetingSums, lambda: find_whom_to_treat(session, fitted, scores.scoring)
        )
    model = final_model(session.study, census, fitted, scores, latent)

    def of_arm(arm: int) -> Results:
        found = findings(
            model, manifest(session), census, tuning, peers, fitted, scores, latent, arm
        )
        found = with_analyses(with_bounds(found, scores, strength), scores, variants, arm)
        found = with_further(found, scores, further, arm)
        found = with_targeting(found, whom) if whom else found
        if codes and balance:
            found = with_code_table(found, codes, balance, scores.scoring)
        return with_target(found, scores, carried) if carried else found

    results = joined_results([of_arm(arm) for arm in range(1, len(session.study.arms))])
    if codes:
        model = replace(model, study=results.study, codes=codes.choice.names)
    return results, model


def _estimate_with_noise(federation: Federation, progress: Progress) -> tuple[Results, Model]:
    """Nothing is tuned or fitted at home, so each secondary outcome goes through the stages too."""

    def stages(session: NoisySession) -> tuple[Census, NoisyModels, Scores]:
        census, layout = _lay_out(session)
        basis = session.stage("describe", Basis, lambda: describe_noisily(session, census, layout))
        rows = made_up_rows(session, census, basis)
        fitted = session.stage("fit", NoisyModels, lambda: fit_noisily(session, basis, rows))
        scores = session.stage("score", Scores, lambda: score_noisily(session, basis, fitted, rows))
        return census, fitted, scores

    session, latent, secondary = NoisySession(federation, progress), None, []
    study, (census, fitted, scores) = session.study, stages(session)
    if study.confounding == "latent":
        basis = scores.scoring.basis
        latent = session.stage("latent", Hidden, lambda: fit_latent_noisily(session, basis)).bias
    flags = np.zeros((len(study.secondary), len(OBJECTIONS) + 1), np.int64)
    for at, hidden in enumerate(flags):
        other = NoisySession(federation, progress, 1 + at)
        other.costs = session.costs
        try:
            secondary.append(secondary_sums(stages(other)[2]))
        except InputError:  # its share of the budget is too small, which must not cost the others
            secondary.append(zeros(OutcomeSums, OutcomeSums.shapes(study)))
            hidden[-1] = 1
    further = FurtherScores(flags, FurtherSums(tuple(secondary))) if secondary else None

    def of_arm(arm: int) -> Results:
        found = noisy_findings(session, census, fitted, scores, latent, arm)
        return with_further(found, scores, further, arm)

    model = final_model(study, census, fitted, scores, latent)
    return joined_results([of_arm(arm) for arm in range(1, len(study.arms))]), model
