"""Average effects: over everybody, at each site, and in each declared subgroup."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalrff.common.estimands.scores import Score, outcome_origin
from causalrff.common.models.resampled import LATENT_INTERVAL
from causalrff.common.queries.summarise import level_names
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import ArmName
from causalrff.common.results.estimates import (
    ONE_ARM,
    Arm,
    Contrast,
    Contrasts,
    Count,
    Effects,
    Estimate,
    Subgroup,
)
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.infer import contrasts
from causalrff.server.pipeline.infer.contrasts import arm_counts, arm_sums, unavailable
from causalrff.server.pipeline.infer.heterogeneity import cochran
from causalrff.server.pipeline.infer.withholding import is_small, withhold

WITHHELD = "withheld: few patients"
NO_OVERLAP = "no overlap between the arms"
NO_INTERVAL = "no interval: shrinkage biases it"


@dataclass(frozen=True)
class Comparison:
    """All that is said about one set of patients."""

    rows: Count
    treated: Count
    effects: Effects
    contrasts: Contrasts


class Averages:
    """Sites with one arm count in the crude and the outcome head's averages, but in no other."""

    def __init__(
        self, study: Study, description: Description, products: Array, overlapping: bool
    ) -> None:
        self._study = study
        self._binary = study.outcome.type == "binary"
        self._origin = outcome_origin(study, description.scaling.outcome_mean)
        self._min_cell = int(description.min_cell.max())
        self._overlapping = overlapping
        adjusted = products * description.two_armed[:, None, None, None]
        covariance = contrasts.covariance_of_sums(adjusted, description.rows)
        # (sites, groups, 3, scores, scores), which adds up over any set of sites.
        self._tables = np.stack([products, adjusted, covariance], axis=2)
        hidden = [rows is None for rows in withhold(description.counts, self._min_cell).row_totals]
        # A total over the sites with both arms would part a small site from those that hide it.
        self._hidden_sites_are_mixed = len(set(description.two_armed[hidden])) > 1

    def overall(self) -> Comparison:
        tables = self._tables[:, :1].sum(axis=0)
        return self._compare(tables, self._may_show_used(tables))[0]

    def by_site(self) -> list[Comparison]:
        return self._compare(self._tables[:, 0], show_used=True)

    def by_subgroup(self) -> list[Subgroup]:
        tables, start, found = self._tables.sum(axis=0), 1, []
        for name in self._study.subgroups:
            levels = [*level_names(self._study, name), None]
            own = tables[start : start + len(levels)]
            groups = self._compare(own, self._may_show_used(own))
            start += len(levels)
            test = cochran([group.effects["doubly_robust"] for group in groups[:-1]])
            found += [
                Subgroup(covariate=name, level=level, interaction_p=test.p_value, **vars(group))
                for level, group in zip(levels, groups, strict=True)
                if level is not None or group.rows != 0
            ]
        return found

    def leaving_out(self, site: int, rows: Count) -> Estimate:
        """The doubly robust effect without one site's rows. The heads are not fitted again."""
        _, adjusted, covariance = self._everybody - self._tables[site, 0]
        arms = contrasts.doubly_robust_means(adjusted, covariance, self._study.estimand)
        return contrasts.difference(arms, self._binary, rows)

    def arms(self, overall: Comparison) -> dict[ArmName, Arm]:
        products, found = self._everybody[0], overall.contrasts
        crude, adjusted = found["crude"], found[self._study.estimand]
        counts = withhold([arm_counts(products)], self._min_cell).cells[0]
        events: list[Count] = [None, None]
        if self._binary and crude.difference.note != WITHHELD:
            events = np.rint(arm_sums(products)).astype(int).tolist()
        names: tuple[ArmName, ...] = ("control", "treated")
        return {
            name: Arm(
                rows=count,
                events=seen,
                crude=getattr(crude, name),
                doubly_robust=getattr(adjusted, name),
            )
            for name, count, seen in zip(names, counts, events, strict=True)
        }

    @cached_property
    def _everybody(self) -> Array:
        return np.asarray(self._tables[:, 0].sum(axis=0))

    def _may_show_used(self, tables: Array) -> bool:
        """Whether these sets may say how many of their patients are at sites with both arms.

        All do or none does, since the total would give away one that was alone.
        """
        everybody, used = np.rint(tables[:, :2, Score.ONE, Score.ONE]).T
        if np.array_equal(everybody, used):
            return True
        small = is_small([used, everybody - used], self._min_cell).any()
        return not (small or self._hidden_sites_are_mixed)

    def _compare(self, tables: Array, show_used: bool) -> list[Comparison]:
        """For sets of patients that add up to everybody."""
        counts, events = arm_counts(tables[:, 0]), arm_sums(tables[:, 0])
        shown = withhold(counts, self._min_cell)
        # A risk times an arm's size is a count, so the events are guarded as one.
        outcomes = np.hstack([events, counts - events]) if self._binary else counts
        means = withhold(outcomes, self._min_cell)
        found = []
        for index, (table, rows) in enumerate(zip(tables, shown.row_totals, strict=True)):
            each = self._contrasts(table, rows, show_used)
            model = self._model_effect(table[0], rows)
            if is_small(counts[index], self._min_cell).any():
                each = {key: unavailable(WITHHELD, self._binary, rows) for key in each}
                model = Estimate(rows=rows, note=WITHHELD)
            elif not (shown.has_row(index) and means.has_row(index)):
                each = {key: self._guarded(key, value) for key, value in each.items()}
            effects: Effects = {
                "crude": each["crude"].difference,
                "causalrff": model,
                "doubly_robust": each[self._study.estimand].difference,
            }
            found.append(Comparison(rows, shown.cells[index][1], effects, each))
        return found

    def _contrasts(self, table: Array, rows: Count, show_used: bool) -> Contrasts:
        products, adjusted, covariance = table
        binary, origin = self._binary, self._origin
        crude = contrasts.contrast(contrasts.crude_means(products), binary, origin, rows)
        used, left_out = round(adjusted[0, 0]), round(products[0, 0] - adjusted[0, 0])
        covered = used if show_used and rows is not None else None

        def doubly_robust(estimand: str) -> Contrast:
            if left_out and not used:
                return unavailable(ONE_ARM, binary, covered)
            if not self._overlapping:
                return unavailable(NO_OVERLAP, binary, covered)
            arms = contrasts.doubly_robust_means(adjusted, covariance, estimand)
            return contrasts.contrast(arms, binary, origin, covered)

        return {"crude": crude, "ate": doubly_robust("ate"), "att": doubly_robust("att")}

    def _guarded(self, key: str, contrast: Contrast) -> Contrast:
        """Only an adjusted difference, from which no count can be worked out."""
        blank = unavailable(WITHHELD, self._binary, contrast.difference.rows)
        kept = {} if key == "crude" else {"difference": contrast.difference}
        return blank.model_copy(update=kept)

    def _model_effect(self, products: Array, rows: Count) -> Estimate:
        sums = products[Score.ONE if self._study.estimand == "ate" else Score.TREATED]
        if not sums[Score.ONE]:
            return Estimate(rows=rows, note="no patients")
        effect = sums[Score.MODEL_EFFECT] / sums[Score.ONE]
        return Estimate(estimate=effect, rows=rows, note=NO_INTERVAL)


def with_latent_effect(comparison: Comparison, columns: Array | None) -> Comparison:
    """Put the latent model's average, from its fit and its refits, in the outcome head's place.

    A site with one arm has no `columns`, since its effect would be only what it borrowed.
    """
    if comparison.effects["causalrff"].note == WITHHELD:
        return comparison
    rows = comparison.effects["doubly_robust"].rows
    latent = Estimate(rows=rows, note=ONE_ARM)
    if columns is not None:
        effect, margin = columns[0], LATENT_INTERVAL * columns[1:].std(ddof=1)
        latent = Estimate(
            estimate=effect,
            std_error=margin / contrasts.quantile(len(columns) - 2),
            ci_low=effect - margin,
            ci_high=effect + margin,
            rows=rows,
        )
    return replace(comparison, effects=comparison.effects | {"causalrff": latent})
