"""Stop a study whose arms cannot be compared across sites, or whose plan did not ask for that."""

from collections.abc import Sequence

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.kernels.inputs import MISSING, VALUE
from causalrff.common.models.nuisance import OUTCOME
from causalrff.common.names import listed, quoted
from causalrff.common.privacy.cells import ALL_BUT_FEW, ROWS_PER_WEIGHT
from causalrff.common.queries.cells import Clearance
from causalrff.common.queries.census import Roster
from causalrff.common.queries.lending import budgets, learning_rows
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.scoring.omission import incomplete_covariates
from causalrff.common.queries.scoring.profile import Profile
from causalrff.common.study.plan import Study

# Of an arm. An input that so few have there moves that arm's mean by a twentieth of its own effect.
_NEARLY_ABSENT = 0.05


def check_design(study: Study, roster: Roster) -> None:
    """Raise `InputError` unless the `roster`'s arms lie as the `study` says: apart, or together."""
    sites, column = np.array(study.sites, object), quoted(study.treatment.column)
    if not study.external_controls:
        if roster.across_sites:
            external = (
                " If some sites are meant to be the others' controls, write external_controls = "
                "true in the plan, which assumes that sites differ only in the covariates."
            )
            raise InputError(
                "no site has both treated and control patients, so the treatment's effect cannot be"
                f" told from the site's. Check the column {column} and its labels."
                + external
                * bool(roster.arms.any(axis=0).all())
            )
        return
    if not roster.across_sites:
        raise InputError(
            f"external_controls is for sites that each have one arm, and both are found at "
            f"{listed(sites[roster.has_every_arm], 5)}. Remove the key to compare the arms there, "
            f"or check the column {column}."
        )
    speaking = roster.arms[~roster.silent(roster.everybody, roster.min_cell)]
    for arm, rows in zip(study.arms, speaking.sum(axis=0), strict=True):
        if not rows:
            raise InputError(
                f"there are no {arm} patients, or too few to report. Check the column {column} and "
                "its labels, or add a site that has them."
            )
    if roster.lacks_outcomes.any():
        raise InputError(
            f"hardly anybody has a value of {quoted(study.outcome.column)} at "
            f"{listed(sites[roster.lacks_outcomes], 5)}. Check the export, or leave the site out."
        )


def check_recorded(study: Study, layout: Layout, profiles: Sequence[Profile]) -> None:
    """Raise `InputError` if the `study` compares sites, and one lacks a covariate that others have.

    Its patients, all of one arm, would have no complete ones to borrow from.

    Args:
        study: The plan.
        layout: The study's.
        profiles: One for each site.
    """
    if not layout.roster.across_sites:
        return
    missing = np.array([each.missing for each in profiles])
    lacks = (missing == layout.roster.rows[:, None]) | (missing == ALL_BUT_FEW)
    for at in incomplete_covariates(layout):
        if lacks[:, at].any():
            raise InputError(
                f"hardly anybody has a value of {quoted(list(study.covariates)[at])} at "
                f"{listed(np.array(study.sites, object)[lacks[:, at]], 5)}, so sites cannot be "
                "compared on it. Check the export, leave the site out, or remove the covariate."
            )


def check_adjustable(study: Study, vote: Clearance) -> None:
    """Raise `InputError` if the `study` compares sites, and the cell rules keep out a covariate.

    Within a site, the site's own model would adjust for it. Across sites nothing would. An input
    that one arm nearly lacks does no such harm: the other arm's sites set those patients apart.

    Args:
        study: The plan.
        vote: The whole study's, on its inputs.
    """
    roster, inputs, total = vote.layout.roster, vote.layout.inputs, vote.claim.total
    if not roster.across_sites or total is None:
        return
    # An intercept for each arm, and a slope for each input.
    needed = len(study.arms) + np.count_nonzero(~vote.rare_inputs)
    if budgets(roster, roster.everybody, OUTCOME).max() < needed:
        rows = learning_rows(roster, roster.everybody, OUTCOME)
        smallest = study.sites[int(np.where(rows > 0, rows, np.inf).argmin())]
        raise InputError(
            f"site {quoted(smallest)} has too few patients to be compared with other sites on these"
            f" covariates, which need {needed * ROWS_PER_WEIGHT} outcomes at each site, or in its "
            "arm without the largest site. Leave it out, or use fewer covariates or levels."
        )
    sizes = total.sizes[: len(study.arms)]
    counts = sizes[:, 1 : 1 + inputs.size]
    common = (counts >= roster.min_cell) & (counts > _NEARLY_ABSENT * sizes[:, :1])
    if len(kept_out := np.flatnonzero(vote.rare_inputs & common.all(axis=0))):
        name, covariate = list(study.covariates.items())[inputs.covariate[kept_out[0]]]
        code = inputs.code[kept_out[0]]
        what = "missing values of" if code == MISSING else "values of"
        if code not in (MISSING, VALUE):
            what = f"level {quoted(covariate.level_names[code])} of"
        raise InputError(
            f"both arms have the {what} {quoted(name)}, but sums over those patients would single "
            "out a few at some site, so sites cannot be compared on it. Merge or exclude rare "
            "levels, fill in the missing values, or remove the covariate."
        )
