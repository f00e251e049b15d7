"""Warnings about the data, and about each site or row that an estimate leaves out."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.kernels.inputs import MISSING
from causalrff.common.names import counted, listed, quoted
from causalrff.common.privacy.cells import ALL_BUT_FEW
from causalrff.common.queries.scoring.averages import SCORED
from causalrff.common.queries.scoring.profile import NO_SD
from causalrff.common.records import Array
from causalrff.common.results import Caution
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.effects import Averages
from causalrff.server.pipeline.infer.patients import CovariateFacts
from causalrff.server.pipeline.infer.units import named_sites, units_differ
from causalrff.server.pipeline.score import Scores

ROWS_PER_COLUMN = 10
SURPRISING_ABSENCE = 5.0  # the patients expected at a level, going by the other sites


def data_warnings(
    study: Study, scores: Scores, averages: Averages, covariates: list[CovariateFacts]
) -> Iterator[Caution]:
    """Those for a `study`, from its `scores`, their `averages` and its `covariates`."""
    layout = scores.scoring.basis.layout
    yield from _left_out(study, scores)
    yield from _units(study, scores, averages, covariates)
    if layout.roster.rows.sum() < ROWS_PER_COLUMN * layout.inputs.size:
        yield Caution(
            code="few_rows",
            message=f"There are fewer than {ROWS_PER_COLUMN} patients for each of the "
            f"{counted(layout.inputs.size, 'covariate column')}. The adjustment may be incomplete "
            "and the intervals too narrow. Add patients, or drop covariates or merge their levels.",
        )
    if scores.totals.heavy_tails > 0:
        yield Caution(
            code="heavy_tails",
            message=f"A few patients have extreme values of {quoted(study.outcome.column)}. They "
            "can sway the estimate and make its interval unreliable. Check for errors of entry, or "
            "analyse the outcome's logarithm.",
        )
    if strays := [c.name for c in covariates if c.values and scores.totals.strays[c.values.place]]:
        yield Caution(
            code="stray_values",
            message=f"Some values of {listed(strays, 5)} are so far from the rest that they look "
            "like codes or slips, such as 999. They were treated as missing. If they are real, give"
            " the covariate's `min` and `max` in the plan. `causalrff site check` points at them.",
        )
    yield from _constants(scores, covariates)
    yield from _unrecorded(study, scores, covariates)


def treatment_shares(covariates: list[CovariateFacts]) -> dict[str, float]:
    """How much of the treatment's variance each of the `covariates` explains alone."""
    shares = {}
    for each in covariates:
        counts = np.maximum(each.counts, 0)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
        share = np.sum((counts - expected) ** 2 / np.maximum(expected, 1e-9)) / max(counts.sum(), 1)
        if (values := each.values) and values.count.all() and values.scale.varies:
            mean = np.average(values.mean, weights=values.count)
            between, within = (
                values.count @ (values.mean - mean) ** 2,
                values.count @ values.variance,
            )
            share += (
                values.count.sum()
                / max(counts.sum(), values.count.sum())
                * between
                / max(between + within, 1e-300)
            )
        shares[each.name] = float(share)
    return shares


def _left_out(study: Study, scores: Scores) -> Iterator[Caution]:
    scoring, sites = scores.scoring, np.array(study.sites, object)
    roles, comparable = scoring.roles, scoring.basis.layout.roster.comparable
    if not comparable.all():
        message = (
            f"There is only one arm at {named_sites(sites[~comparable])}. Those "
            "patients help to fit the model, but are left out of the main estimate. Any effect "
            "predicted for a patient there is borrowed from the other sites."
        )
        if study.has_several_arms:
            absent = np.array(study.arms, object)[~scoring.basis.layout.roster.arms.all(axis=0)]
            message = (
                f"There is not every arm at {named_sites(sites[~comparable])} (lacking: "
                f"{listed(absent)}). Those patients help to fit the model, but are left out of "
                "every comparison, so that all are of the same patients. What is predicted there "
                "for an arm that it lacks is borrowed from the other sites."
            )
        yield Caution(code="one_arm_site", message=message)
    roster = scoring.basis.layout.roster
    lacking = roster.lacks_outcomes & comparable & roles.scored & ~roles.compared
    if lacking.any():
        yield Caution(
            code="site_without_outcomes",
            message=f"Hardly anybody in one arm has the outcome at {named_sites(sites[lacking])}. "
            "Those patients help to fit the model, but are left out of the main estimate. Check "
            "the export.",
        )
    uncompared = comparable & ~roles.compared & (scoring.apart == 0) & ~lacking
    if (exposed := ~roles.scored | uncompared).any():
        yield Caution(
            code="site_withheld",
            message=f"The patients of {named_sites(sites[exposed])} are left out of the estimates. "
            f"An arm there has fewer than {roles.min_cell}, and the other sites are too few to "
            "hide them in a total. Add sites, or merge the small one with another.",
        )
    everybody = scores.totals.averages.rows[0, SCORED].sum()
    if short := [
        name
        for name, sums in zip(study.subgroups, scores.totals.subgroups, strict=True)
        if sums.averages.rows[:, SCORED].sum() < everybody - 0.5
    ]:
        message = (
            f"A level of {listed(short, 5)}, or lacking it, picks out very few patients. "
            "They are left out of its subgroups, with a few others so that subtraction cannot "
            "find them. All of them count in the overall estimate."
        )
        if not roster.differences_hide_events and study.outcome.kind.is_risk:
            message = (
                f"No effects are given by {listed(short, 5)}. A subgroup has few patients or "
                "events in an arm, which the site that has all of an arm could work out."
            )
        yield Caution(code="subgroup_withheld", message=message)


def _units(
    study: Study, scores: Scores, averages: Averages, covariates: list[CovariateFacts]
) -> Iterator[Caution]:
    layout, sites = scores.scoring.basis.layout, np.array(study.sites, object)
    for each in covariates:
        if values := each.values:
            mean, sd = np.array(
                [[p.mean[values.place], p.sd[values.place]] for p in scores.profiles]
            ).T
            counts, scale = _present(layout.roster.rows, each) * (sd != NO_SD), values.scale
            yield from units_differ(
                each.name, sites, counts, scale.mean + scale.sd * mean, scale.sd * sd
            )
    if layout.outcome_scale and (own := scores.by_site()):
        moments = np.array([averages.outcome_moments(each.averages[0]) for each in own.values()])
        yield from units_differ(study.outcome.column, sites[list(own)], *moments.T)


def _present(rows: Array, covariate: CovariateFacts) -> Array:
    """(sites,): about how many of their `rows` have the `covariate`."""
    return np.where(covariate.missing == ALL_BUT_FEW, 0, rows - np.maximum(covariate.missing, 0))


def _constants(scores: Scores, covariates: list[CovariateFacts]) -> Iterator[Caution]:
    dropped = []
    for each in covariates:
        seen = np.count_nonzero(each.counts[:-1], axis=1)
        if not varies(scores, each):
            cause = "has one value for all" if seen.any() else "is never recorded"
            dropped.append(f"{quoted(each.name)}, which {cause}")
        elif empty := [level for level, found in zip(each.levels, seen, strict=False) if not found]:
            dropped.append(f"{quoted(each.name)} = {listed(empty)}, which nobody has")
    if dropped:
        yield Caution(
            code="constant_column", message=f"Dropped from the adjustment: {'; '.join(dropped)}."
        )


def varies(scores: Scores, covariate: CovariateFacts) -> bool:
    """Whether the models behind the `scores` have an input for this `covariate`'s values."""
    inputs = scores.scoring.basis.layout.inputs
    return covariate.place in inputs.covariate[inputs.code != MISSING]


def _unrecorded(
    study: Study, scores: Scores, covariates: list[CovariateFacts]
) -> Iterator[Caution]:
    """The results list every absence. These are the ones that chance does not explain."""
    roster, sites = scores.scoring.basis.layout.roster, np.array(study.sites, object)
    rows, never, levels = roster.rows, [], []
    for each in covariates:
        present, name = _present(rows, each), quoted(each.name)
        expected = rows * present.sum() / np.maximum(rows.sum() - rows, 1)
        where = (each.missing == rows) & (expected >= SURPRISING_ABSENCE)
        # Such a site has a warning of its own, since it is left out.
        if (
            where := where & (scores.scoring.apart * scores.scoring.flagged[each.place] == 0)
        ).any():
            never.append(f"{name} at {named_sites(sites[where])}")
        for level, counts, absent in zip(each.levels, each.counts, each.absent, strict=False):
            expected = present * counts.sum() / np.maximum(present.sum() - present, 1)
            if (
                where := absent & (expected >= max(SURPRISING_ABSENCE, np.log(len(rows) * 20)))
            ).any():
                levels.append(f"{name} = {quoted(level)} at {named_sites(sites[where])}")
    if never:
        yield Caution(
            code="covariate_unrecorded",
            message=f"No patient has a value for {_some(never)}. Confounding by such a "
            "covariate is not adjusted for there.",
        )
    if levels:
        yield Caution(
            code="level_unrecorded",
            message=f"A level that is common elsewhere never occurs: {_some(levels)}. If that is "
            "unexpected, check how the site codes it.",
        )


def _some(phrases: list[str], most: int = 3) -> str:
    rest = f"; and {len(phrases) - most} more, in unrecorded.csv" if len(phrases) > most else ""
    return "; ".join(phrases[:most]) + rest
