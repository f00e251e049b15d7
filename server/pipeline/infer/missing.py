"""What missing outcomes and missing confounders could do to the estimate."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.estimands.scores import primary_place
from causalrff.common.names import listed
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.scoring.omission import incomplete_covariates
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.results import Caution, Described, Results
from causalrff.common.results.diagnostics import (
    ARM_NAMES,
    MUCH_LOST,
    ArmName,
    IncompleteCovariate,
    LostArm,
    MissingConfounders,
)
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.infer.contrasts import Uncertain, difference
from causalrff.server.pipeline.infer.effects import Averages
from causalrff.server.pipeline.infer.patients import PatientTables
from causalrff.server.pipeline.score import Scores


def missing_outcomes(
    study: Study, census: Census, scores: Scores, other: int, effect: Uncertain | None
) -> dict[ArmName, LostArm] | None:
    """The reference's and an `other` arm's, by a `study`'s `census`, `scores` and that `effect`."""
    roster, tables = census.roster, PatientTables(study, census)
    if not roster.outcomes_missing:
        return None
    weights = scores.totals.averages.adjusted.sums[0, primary_place(study)]
    found, sizes = {}, roster.arms[scores.scoring.roles.scored].sum(axis=0)
    for arm, name in zip((0, other), ARM_NAMES, strict=True):
        # A lone site's tally withholds this count beside few events. Its census does not.
        counts = roster.missing_outcomes[:, arm]
        lost = census.tally.outcome[-1, arm] if np.any(counts < 0) else counts.sum()
        total = withhold([[lost], [sizes[arm] - lost]], roster.reporting_min_cell).row_totals[0]
        rows, sites = tables.lacking(counts, roster.arms[:, arm], total, arm)
        tipping = [None, None]
        if effect and scores.totals.lost[arm] > 0:
            # The estimate moves by this much for each unit that the missing outcomes move.
            slope = (1 if arm else -1) * scores.totals.lost[arm] / weights[arm]
            nearest = np.sign(effect.value) * max(abs(effect.value) - effect.margin, 0)
            tipping = [-effect.value / slope, -nearest / slope + 0.0]
        found[name] = LostArm(
            rows=rows,
            share=None if total is None else total / max(sizes[arm], 1),
            sites=sites,
            tipping_point=tipping[0],
            interval_tipping_point=tipping[1],
        )
    return found


def missing_confounders(
    study: Study, scores: Scores, averages: Averages
) -> MissingConfounders | None:
    """What was done about them in a `study`, from its `scores` and their `averages`."""
    scoring, sums = scores.scoring, scores.omission
    if sums is None:
        return None
    layout, names = scoring.basis.layout, list(study.covariates)
    arms = averages.arm_means(sums.moments, sums.rows, sums.units, sums.events)
    return MissingConfounders(
        covariates=[
            IncompleteCovariate(
                covariate=names[at],
                bias=outcome_units(layout)[1] * scores.bias[averages.arm - 1, at],
                borrowed=bool(scoring.flagged[at]),
            )
            for at in incomplete_covariates(layout)
        ],
        with_indicators=difference(arms, study.outcome.kind, None),
        sites_left_out=[study.sites[at] for at in np.flatnonzero(scoring.apart)],
    )


def lost_outcome_warnings(results: Described) -> Iterator[Caution]:
    """The one for `results` in which many lack the outcome."""
    if any((arm.share or 0) > MUCH_LOST for arm in (results.missing_outcomes or {}).values()):
        yield Caution(
            code="outcomes_missing",
            message=f"Over {MUCH_LOST:.0%} of an arm lack the outcome. The estimate takes them to "
            "have fared like patients with the same covariates and treatment who have one, which "
            "the data cannot check. Ask why they are missing, and weigh the tipping point.",
        )


def missing_warnings(results: Results, scores: Scores) -> Iterator[Caution]:
    """Those about what is missing, from the `results` and the `scores` behind them."""
    yield from lost_outcome_warnings(results)
    names, found = list(results.study.covariates), results.missing_confounders
    if not (found and scores.confounding.any()):
        return
    done = (
        "No site records all such covariates, so that bias remains: do not rely on the estimate. "
        "Study only the sites that record the same ones."
    )
    if scores.scoring.flagged.any():
        done = (
            "They borrow their effect from complete patients like them, which assumes that the "
            "values are missing at random. The report gives the other estimate beside this one."
        )
    if found.sites_left_out:
        done += (
            f" Hardly anybody has it at {listed(found.sites_left_out, 5)}, whose patients are left "
            "out of the main estimate."
        )
    confounders = listed([names[at] for at in np.flatnonzero(scores.confounding)], 5)
    yield Caution(
        code="confounder_missing",
        message=f"Patients who lack {confounders} would bias the estimate if they were compared "
        f"without it. {done}",
    )
