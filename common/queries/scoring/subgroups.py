"""The sums for each class of a subgroup covariate, and those that compare classes within sites."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import ESTIMANDS, primary_place
from causalrff.common.kernels.inputs import MISSING
from causalrff.common.privacy.cells import is_small, padded
from causalrff.common.queries.cell_counts import subgroup_classes
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.scoring.averages import AverageSums, average_sums
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.queries.scoring.roles import Roles
from causalrff.common.records import Array, Record, Shapes, nested_shapes, triangle, triangle_size
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class SubgroupRules:
    """What the vote allows for one covariate. Its classes are its levels, and then lacking it."""

    covariate: int
    rare: Array  # (classes,): those for which no sum is sent
    guarded: bool  # whether events are so few in some class that all give only differences


def subgroup_rules(study: Study, basis: Basis, roles: Roles) -> list[SubgroupRules]:
    """Those for each of the `study`'s subgroups, under a `basis` and these `roles`."""
    owners = np.array([covariate for covariate, _ in subgroup_classes(study)])
    flags = basis.shared.clearance.rare_subgroups & (roles.min_cell > 1)
    found, inputs = [], basis.layout.inputs
    for covariate in map(list(study.covariates).index, study.subgroups):
        own = flags.reshape(-1, len(owners))[:, owners == covariate]
        few_events = study.outcome.kind.is_risk and own.any()
        rare, guarded = own[0], bool(roles.total_guarded or few_events)
        if guarded and not basis.layout.roster.differences_hide_events:
            is_lacked = np.any((inputs.covariate == covariate) & (inputs.code == MISSING))
            rare = np.append(np.ones(len(rare) - 1, bool), is_lacked or rare[-1])
        found.append(SubgroupRules(covariate, rare, guarded))
    return found


@dataclass(frozen=True, eq=False)
class SubgroupSums(Record):
    averages: AverageSums
    # A score test of the levels' effects, each against its own site's mean effect.
    departures: Array  # (levels × other arms,)
    products: Array  # a triangle: their variance if the levels have one effect

    @staticmethod
    def shapes(study: Study, name: str) -> Shapes:
        """Those of its arrays, for the `study`'s covariate with this `name`."""
        levels = len(study.covariates[name].level_names)
        size = levels * (len(study.arms) - 1)
        return nested_shapes(
            averages=AverageSums.shapes(study, levels + 1),
            departures=(size,),
            products=(triangle_size(size),),
        )


def subgroup_sums(site: ScoredSite, rules: SubgroupRules, roles: Roles) -> SubgroupSums:
    """The sums at a `site`, under the `rules` for one covariate and the sites' `roles`."""
    compared, count = bool(roles.compared[site.rows.place]), len(rules.rare)
    classes = subgroup_of(site, rules, roles)
    sums = average_sums(site, classes, count, compared)
    # A level that is alone at other sites adds nothing there, so they would not hide a few here.
    tested = ~is_small(sums.rows[:-1, 0].sum(axis=1), roles.min_cell)
    test = _within_site(site, classes, sums, tested & (compared and site.rows.has_every_arm))
    return SubgroupSums(sums.guarded() if rules.guarded else sums, *test)


def subgroup_of(site: ScoredSite, rules: SubgroupRules, roles: Roles) -> Array:
    """(rows,): each one's class at a `site`, or -1, under these `rules` and `roles`.

    All the patients less all the classes are never a few.
    """
    rows, roster, count = site.rows, site.layout.roster, len(rules.rare)
    column = rows.cohort.covariates[:, rules.covariate]
    classes = np.where(np.isnan(column), count - 1, column).astype(int)
    cells = 2 * rows.cohort.treatment.astype(int) + site.has_outcome

    def sizes(among: Array) -> Array:
        table = np.zeros((count, len(rows.arms), 2), int)
        np.add.at(table.reshape(count, -1), (classes[among], cells[among]), 1)
        return np.hstack([table.sum(axis=2), table[:, :, 1]])

    before, rare = sizes(classes >= 0), rules.rare
    # The vote judged the sites that compare their arms, and that lend to the fit.
    if (
        not roles.compared[rows.place]
        or roster.silent(roster.everybody, roster.min_cell)[rows.place]
    ):
        rare = rare | is_small(before, roles.min_cell).any(axis=1)
    left_out = padded(rare[classes], cells, rows.shuffled, roles.min_cell)
    after = sizes(~left_out)
    thinned = np.sum(is_small(after, roles.min_cell) & (after < before), axis=1) > 0
    return np.where(left_out | thinned[classes], -1, classes)


def _within_site(
    site: ScoredSite, classes: Array, sums: AverageSums, tested: Array
) -> tuple[Array, Array]:
    study, levels = site.rows.study, np.flatnonzero(tested)
    weights, values = np.split(sums.adjusted.sums[:-1, primary_place(study)], 2, axis=1)
    whole = max(weights[levels, 0].sum(), 1e-300)
    shares, means = weights[:, 0] * tested / whole, values[levels].sum(axis=0) / whole

    def work(index: int) -> tuple[Array, ...]:
        chunk = site.chunk(index)
        scores, own = ESTIMANDS[study.estimand].scores(chunk.adjusted), classes[chunk.at]
        residuals = (scores.value - scores.weight * means) * np.isin(own, levels)[:, None]
        contrasts = np.equal.outer(own, range(len(tested))) - shares
        terms = contrasts[:, :, None] * (residuals[:, 1:] - residuals[:, :1])[:, None]
        units = site.unit_sums(chunk.at, terms.reshape(len(own), -1))
        return units.sum(axis=0), triangle(units.T @ units)

    departures, products = site.rows.total(work)
    return departures, products
