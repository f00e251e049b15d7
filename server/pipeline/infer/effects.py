"""Average effects: over everybody, at each site, and in each declared subgroup."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments, bias_covariance
from causalrff.common.estimands.scores import scored_estimands
from causalrff.common.privacy.cells import is_small
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.scoring.averages import COMPARED, LEAST_EVENTS, SCORED, AverageSums
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.subgroups import subgroup_rules
from causalrff.common.records import Array
from causalrff.common.results.estimates import (
    DROWNED,
    LACKS_AN_ARM,
    LACKS_CONFOUNDER,
    NO_OUTCOME,
    NO_OVERLAP,
    NO_PATIENTS,
    ONE_ARM,
    SHRUNK,
    WITHHELD,
    Contrast,
    Contrasts,
    Count,
    Effects,
    Estimate,
    Subgroup,
)
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer import contrasts
from causalrff.server.pipeline.infer.contrasts import ArmMeans, Uncertain, unavailable
from causalrff.server.pipeline.infer.heterogeneity import between_sites, interaction
from causalrff.server.pipeline.score import Scores


@dataclass(frozen=True)
class Comparison:
    """All that is said about one set of patients."""

    rows: Count
    treated: Count
    effects: Effects
    contrasts: Contrasts
    effect: Uncertain | None = None  # the plan's doubly robust one, if it has an interval


class Averages:
    """Those of a `study`'s `arm` against the reference, from its `scores`.

    Only `overlapping` arms get adjusted ones. Counts are withheld in tables of all the arms.
    """

    def __init__(self, study: Study, scores: Scores, overlapping: bool, arm: int = 1) -> None:
        self._study, self._scores, self._overlapping = study, scores, overlapping
        self.arm, self._pair = arm, [0, arm]
        self._estimands = scored_estimands(study)
        self._kind, self._roles = study.outcome.kind, scores.scoring.roles
        self._roster, self._min_cell = scores.scoring.basis.layout.roster, self._roles.min_cell
        self._origin, self._unit = outcome_units(scores.scoring.basis.layout)
        self._total, self._own = scores.totals.averages[0], scores.by_site()
        self._sizes = withhold(self._roster.arms, self._min_cell)
        # A count over only some sites would part a small site from those that hide it.
        hidden = np.array([rows is None for rows in self._sizes.row_totals])
        self._counts_shown = len(set(self._roles.compared[hidden])) < 2
        self._counts_shown &= len(set(self._roles.scored[hidden])) < 2

    def overall(self) -> Comparison:
        """Over all the sites that are scored."""
        if not self._roles.scored.any():
            return self._blank(WITHHELD, None, None)
        rows = self._roster.arms.sum(axis=0)
        sums, guarded = self._scores.totals.averages, [self._roles.total_guarded]
        return self._compare(sums, rows[None], guarded, self._counts_shown)[0]

    def by_site(self) -> list[Comparison]:
        """One for each site of the study."""
        nothing = self._scores.totals.averages - self._scores.totals.averages
        tables = [
            (self._own[at].averages if at in self._own else nothing).arrays()
            for at in self._roster.everybody
        ]
        sums = AverageSums.from_arrays(
            {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
        )
        found = self._compare(sums, self._roster.arms, self._roles.guarded.tolist(), True)
        for at, each in enumerate(found):
            if at not in self._own:
                found[at] = self._blank(WITHHELD, each.rows, each.treated)
            elif self._roster.has_every_arm[at] and not self._roles.compared[at]:
                why = NO_OUTCOME if self._roster.lacks_outcomes[at] else WITHHELD
                why = LACKS_CONFOUNDER if self._scores.scoring.apart[at] else why
                blank = unavailable(why, self._kind, 0)
                each.contrasts.update(dict.fromkeys(self._estimands, blank))
                each.effects["doubly_robust"] = blank.difference
        return found

    def by_subgroup(self) -> Iterator[Subgroup]:
        """Each class of each subgroup covariate."""
        study, scores = self._study, self._scores
        rules = subgroup_rules(study, scores.scoring.basis, self._roles)
        for name, rule, sums in zip(study.subgroups, rules, scores.totals.subgroups, strict=True):
            levels, rows = (
                [*study.covariates[name].level_names, None],
                sums.averages.rows[:, SCORED],
            )
            groups = self._compare(
                sums.averages, rows, [rule.guarded] * len(rows), self._counts_shown
            )
            for at in np.flatnonzero(rule.rare):
                groups[at] = self._blank(WITHHELD, None, None)
            p_value = interaction(sums, [g.effect is not None for g in groups[:-1]], self.arm)
            if self._roster.across_sites or scores.noise:
                p_value = between_sites([g.effect for g in groups[:-1] if g.effect]).p_value
            for level, each in zip(levels, groups, strict=True):
                if level is not None or each.rows != 0:
                    yield Subgroup(
                        covariate=name,
                        level=level,
                        rows=each.rows,
                        treated=each.treated,
                        effects=each.effects,
                        contrasts=each.contrasts,
                        interaction_p=p_value,
                    )

    def leaving_out(self, site: int, rows: Count) -> Estimate:
        """The doubly robust effect in the `rows` left without one `site`, by the same models."""
        rest = self._total.guarded() - self._own[site].averages[0].guarded()
        return contrasts.difference(self._adjusted(rest, self._study.estimand), self._kind, rows)

    def is_compared(self, site: int) -> bool:
        """Whether the `site` at this place is in the doubly robust averages."""
        return bool(self._roles.compared[site])

    def events(self) -> list[int]:
        """Each arm's, for a risk whose total is not guarded."""
        return list(map(round, np.split(self._total.crude.sums, 2)[1]))

    def outcome_moments(self, sums: AverageSums) -> tuple[float, float, float]:
        """The count, mean and standard deviation of the outcomes behind one class's `sums`."""
        count, total = (each.sum() for each in np.split(sums.crude.sums, 2))
        mean = total / max(count, 1)
        variance = max(sums.squares - mean * total, 0) / max(count - 1, 1)
        return count, self._origin + self._unit * mean, self._unit * variance**0.5

    def outcome_sd(self) -> float:
        """That of all the outcomes, or about the most it can be if events are too few to count."""
        roster = self._roster
        share = LEAST_EVENTS * len(roster.arms) / roster.rows.sum()
        return self.outcome_moments(self._total)[2] or self._unit * min(float(share) ** 0.5, 0.5)

    def arm_means(
        self, moments: ScoreMoments, rows: Array, units: Array, events: Array
    ) -> ArmMeans:
        """The pair's, from `moments` with their `rows`, `units` and `events` in `AverageSums`."""
        means, covariance = moments.solve()
        means, covariance = self._origin + self._unit * means, self._unit**2 * covariance
        return ArmMeans(means, covariance, np.rint(rows), np.rint(units), events).pair(self.arm)

    def _adjusted(self, sums: AverageSums, estimand: str) -> ArmMeans:
        counts = sums.rows[COMPARED], sums.units[COMPARED], sums.events[COMPARED]
        at = list(self._estimands).index(estimand)
        found, weights = (
            self.arm_means(sums.adjusted[at], *counts),
            np.split(sums.adjusted.sums[at], 2)[0],
        )
        # Confounding that is left pushes the reference's mean one way, and the others' the other.
        bias = (self._unit * sums.bias[at] / np.where(weights > 0, weights, 1))[self._pair]
        bias[0] *= -1
        return replace(found, covariance=found.covariance + bias_covariance(bias))

    def _crude(self, sums: AverageSums) -> ArmMeans:
        found = self.arm_means(
            sums.crude, sums.rows[SCORED], sums.units[SCORED], sums.events[SCORED]
        )
        bessel = np.sqrt(found.units / np.maximum(found.units - 1, 1))
        return replace(
            found, covariance=found.covariance * np.outer(bessel, bessel), independent=True
        )

    def _compare(
        self, sums: AverageSums, counts: Array, guarded: list[bool], show_counts: bool
    ) -> list[Comparison]:
        """For sets of patients that add up to everybody, with these (sets, arms) true `counts`."""
        shown, (seen, events) = withhold(counts, self._min_cell), np.split(sums.crude.sums, 2, 1)
        # A risk times an arm's size is a count, so the events are withheld as counts are.
        cells = np.hstack([events, seen - events]) if self._kind.is_risk else seen
        means = withhold(cells, self._min_cell)
        # (sets, 3): those of the two arms with an outcome, those compared, and those scored.
        seen, among = seen[:, self._pair].sum(axis=1), np.rint(counts)
        covered = np.rint(np.column_stack([seen, *sums.rows.sum(2).T[[COMPARED, SCORED]]]))
        rest = np.column_stack([among[:, self._pair].sum(1), *[among.sum(1)] * 2]) - covered
        # All the sets show such a count or none does, since the total would give a lone one away.
        safe = ~is_small([covered, rest], self._min_cell).any(axis=(0, 1)) & show_counts
        safe = np.where(safe | (rest == 0), covered.astype(int), np.array(None))
        found = []
        for at, rows in enumerate(shown.row_totals):
            if is_small(counts[at], self._min_cell).any():
                found.append(self._blank(WITHHELD, rows, None))
                continue
            sizes = [None] * 3 if rows is None else safe[at].tolist()
            if self._study.has_several_arms and not shown.has_row(at):
                sizes[0] = None  # which would give the other arms' size away
            hide = guarded[at] or not (shown.has_row(at) and means.has_row(at))
            found.append(self._comparison(sums[at], rows, shown.cells[at][self.arm], sizes, hide))
        return found

    def _comparison(
        self, sums: AverageSums, rows: Count, treated: Count, sizes: list[Count], hide: bool
    ) -> Comparison:
        kind, primary, (seen, compared, scored) = self._kind, self._study.estimand, sizes
        events = np.split(sums.crude.sums, 2)[1][self._pair]
        if self._scores.noise:
            events = np.maximum(events, 1)  # a noisy count cannot show that there are none
            if not sums.rows.any():
                return self._blank(DROWNED, rows, treated)

        def contrast(arms: ArmMeans, size: Count) -> Contrast:
            if not hide or arms.lack:
                return contrasts.contrast(replace(arms, events=events), kind, size)
            kept = (
                {} if arms.independent else {"difference": contrasts.difference(arms, kind, size)}
            )
            return unavailable(WITHHELD, kind, size).model_copy(update=kept)

        each, effect = {"crude": contrast(self._crude(sums), seen)}, None
        if sums.rows.any() and not sums.rows[COMPARED].any():
            why = LACKS_AN_ARM if self._study.has_several_arms else ONE_ARM
            each |= dict.fromkeys(self._estimands, unavailable(why, kind, compared))
        elif not self._overlapping:
            each |= dict.fromkeys(self._estimands, unavailable(NO_OVERLAP, kind, compared))
        else:
            each |= {
                name: contrast(self._adjusted(sums, name), compared) for name in self._estimands
            }
            effect = self._adjusted(sums, primary).effect(kind)
        model = Estimate(rows=scored, note=NO_PATIENTS)
        if sums.model[0] > 0:
            mean = self._unit * sums.model[self.arm] / sums.model[0]
            model = Estimate(estimate=mean, rows=scored, note=SHRUNK)
        crude, adjusted = each["crude"].difference, each[primary].difference
        effects = {"crude": crude, "causalrff": model, "doubly_robust": adjusted}
        return Comparison(rows, treated, effects, each, effect)

    def _blank(self, note: str, rows: Count, treated: Count) -> Comparison:
        blank = unavailable(note, self._kind, rows)
        effects = dict.fromkeys(("crude", "causalrff", "doubly_robust"), blank.difference)
        return Comparison(rows, treated, effects, dict.fromkeys(("crude", *self._estimands), blank))
