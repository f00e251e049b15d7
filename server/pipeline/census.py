"""The first stage: count the patients, and refuse data that cannot support the study."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.names import listed, quoted
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.census import CENSUS, Roster, SiteCensus
from causalrff.common.queries.tally import TALLY, Tally
from causalrff.common.records import Array, Record
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.across_sites import check_design
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class Census(Record):
    roster: Roster
    excluded: Array  # (sites, reasons), coded
    tally: Tally


def roster_of(session: Session, replies: list[SiteCensus]) -> Roster:
    """That of the `session`'s sites, from their `replies`, if they can support the study."""
    study = session.study
    *lines, _ = (
        np.array([each.arrays()[name] for each in replies]) for name in replies[0].arrays()
    )
    roster = Roster(*lines)
    if empty := [site for site, rows in zip(session.sites, roster.rows, strict=True) if not rows]:
        raise InputError(
            f"no row is left at {listed(empty)}: each is ineligible, or lacks its treatment. "
            "Check the data, or leave the site out of the study."
        )
    if study.has_several_arms and roster.across_sites:
        raise _no_site_has_every_arm(study, roster)
    check_design(study, roster)
    if roster.silent(roster.everybody, roster.reporting_min_cell)[roster.comparable].all():
        raise InputError(
            f"every site has an arm with fewer than min_cell, {roster.reporting_min_cell:,}, "
            "so nothing can be reported. Add patients or sites, or widen the eligibility."
        )
    return roster


def take_census(session: Session) -> Census:
    """Count the patients of the `session`'s sites."""
    replies = session.each(CENSUS, dict.fromkeys(session.everybody, Unasked()))
    study, roster = session.study, roster_of(session, replies)
    excluded = np.array([each.excluded for each in replies])
    tally = session.total(TALLY, roster).value
    outcome = quoted(study.outcome.column)
    for arm, counts in zip(study.arms, tally.outcome.T, strict=True):
        if not counts[:-1].any():
            who = f"patient with {quoted(arm)}" if study.has_several_arms else f"{arm} patient"
            raise InputError(f"no {who} has a value of the outcome {outcome}. Check that column.")
    if (
        study.outcome.kind.is_risk
        and not study.is_blind
        and not tally.outcome[:-1].any(axis=1).all()
    ):
        cause = "everybody has the event" if tally.outcome[1].any() else "nobody has the event"
        if horizon := study.outcome.horizon:
            event, unit = quoted(study.outcome.event), study.outcome.time_unit
            cause += f" ({event}) by the horizon of {horizon:g} {unit}"
        raise constant_outcome(study.outcome.column, cause)
    return Census(roster, excluded, tally)


def _no_site_has_every_arm(study: Study, roster: Roster) -> InputError:
    cause = "no site has patients in every arm, so the arms cannot be compared on like patients"
    if empty := [arm for arm, rows in zip(study.arms, roster.arms.T, strict=True) if not any(rows)]:
        cause = f"no eligible patient is in {listed(empty)}"
    return InputError(
        f"{cause}. Check the column {quoted(study.treatment.column)} and its labels, or list fewer "
        "treatment.arms, and leave the others out by [eligibility]."
    )


def constant_outcome(column: str, cause: str) -> InputError:
    """The error for an outcome in this `column` that does not vary, for a `cause`."""
    return InputError(
        f"the outcome {quoted(column)} is constant: {cause}, so no effect can be estimated. "
        "Check [outcome] in the study file."
    )
