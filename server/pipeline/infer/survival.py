"""A survival study's curves, restricted mean, hazard ratio and follow-up."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

from causalrff.common.estimands.hazard_ratio import hazard_ratio
from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.models.hazards import widths
from causalrff.common.names import listed
from causalrff.common.privacy.cells import FEW, is_small
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.scoring.averages import COMPARED
from causalrff.common.records import Array
from causalrff.common.results import Caution, Results
from causalrff.common.results.diagnostics import ARM_NAMES, ArmName
from causalrff.common.results.estimates import WITHHELD, Contrast, Estimate
from causalrff.common.results.survival import (
    SHORT_FOLLOW_UP,
    ArmFollowUp,
    CurvePoint,
    MarginalHazardRatio,
    Survival,
)
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, FOLLOWED
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.contrasts import Uncertain, unavailable
from causalrff.server.pipeline.infer.curves import curves
from causalrff.server.pipeline.infer.effects import Comparison
from causalrff.server.pipeline.score import SurvivalScores

_HEAVY_CENSORING = 5  # censored patients for each who reaches the horizon


class SurvivalTables:
    """Those of a `study`'s `arm` and the reference, from survival `scores` and their `units`."""

    def __init__(self, study: Study, scores: SurvivalScores, units: Array, arm: int) -> None:
        self._pair = [0, arm]
        self._study, self._scores, self._table = study, scores, scores.curves.table
        self._cuts, self._freedom = (
            scores.levels.baselines.intervals.cuts,
            units[COMPARED, self._pair].min() - 1,
        )
        self._min_cell = self._cuts.roster.reporting_min_cell

    def without_short_sites(self, by_site: list[Comparison]) -> list[Comparison]:
        """The comparisons `by_site`, but none where censoring left nobody in an arm at the horizon.

        Such a site's later risk is the other sites', which its own interval would not allow for.
        """
        if not self._scores.follow_up:  # which a private study does not send
            return by_site
        found = []
        for own, each in zip(self._scores.follow_up, by_site, strict=True):
            endings = own.endings[:, self._pair]
            if np.any((endings[FOLLOWED] == 0) & (endings[CENSORED] > 0)):
                blank = unavailable(SHORT_FOLLOW_UP, self._study.outcome.kind, each.rows)
                effects = each.effects | dict.fromkeys(("crude", "doubly_robust"), blank.difference)
                each = Comparison(
                    each.rows, each.treated, effects, dict.fromkeys(each.contrasts, blank)
                )
            found.append(each)
        return found

    def results(self, overall: Comparison) -> Survival:
        """All of them, in keeping with the `overall` risks by the horizon."""
        main, size = overall.contrasts[self._study.estimand], len(self._cuts.times)
        means, covariance = self._solved(self._scores.curves.adjusted)
        # The horizon's errors allow for the bias that the models can leave, so these do likewise.
        plain = np.sqrt(np.maximum(np.diag(covariance)[2 * size - 2 : 2 * size], 1e-300))
        widening = np.maximum([main.control.std_error or 0, main.treated.std_error or 0] / plain, 1)
        covariance *= np.outer(*[np.tile(widening, len(means))] * 2)
        lost = self._restricted_means(means[-1], covariance[-2:, -2:], main)
        crude, crude_covariance = self._solved(self._scores.curves.crude)
        return Survival(
            curves=self._curves(means[:size], covariance[: 2 * size, : 2 * size], main),
            crude_curves=self._curves(crude, crude_covariance, overall.contrasts["crude"]),
            restricted_mean=lost[-1],
            restricted_means=dict(zip(ARM_NAMES, lost, strict=False)),
            hazard_ratio=self._hazard_ratio(means[:-1], covariance[:-2, :-2], main),
            follow_up=self._follow_up(),
            site_follow_up={
                site: _arms(own.endings, own.mean_time, self._pair)
                for site, own in zip(self._study.sites, self._scores.follow_up, strict=False)
            },
        )

    def _solved(self, moments: ScoreMoments) -> tuple[Array, Array]:
        """The pair's (figures, 2) means, and their covariance."""
        means, covariance = moments.solve()
        at = np.arange(len(means)).reshape(-1, len(self._study.arms))[:, self._pair]
        return means[at], covariance[np.ix_(at.ravel(), at.ravel())]

    def _curves(
        self, risks: Array, covariance: Array, horizon: Contrast
    ) -> dict[ArmName, list[CurvePoint]]:
        if horizon.control.estimate is None or not covariance.any():
            return {}
        counts = np.rint(self._table.at_risk[self._pair]).astype(int)
        at_risk = np.where(is_small(counts, self._min_cell), np.array(None), counts)
        noisy = self._study.privacy is not None
        return curves(self._cuts.times, risks, covariance, at_risk, horizon, self._freedom, noisy)

    def _restricted_means(self, lost: Array, covariance: Array, main: Contrast) -> list[Estimate]:
        """Each arm's, and then their difference."""
        horizon, rows = float(self._cuts.times[-1]), main.difference.rows
        if main.control.estimate is None:
            return [Estimate(rows=rows, note=main.control.note or WITHHELD)] * 3
        found = []
        for slopes, low in (([1, 0], 0.0), ([0, 1], 0.0), ([-1, 1], -horizon)):
            value = horizon * float(slopes @ (1 - lost))
            error = horizon * math.sqrt(max(float(slopes @ covariance @ slopes), 0))

            def bounded(time: float, low: float = low) -> float:
                return min(max(time, low), horizon)

            found.append(
                Estimate(estimate=bounded(value), rows=rows, note=main.difference.note)
                if main.difference.std_error is None
                else Uncertain(value, error, self._freedom).reported(rows, bounded)
            )
        return found

    def _hazard_ratio(self, risks: Array, covariance: Array, main: Contrast) -> MarginalHazardRatio:
        rows, table, levels = main.difference.rows, self._table, self._scores.levels
        if main.control.estimate is None or main.difference.std_error is None:
            return MarginalHazardRatio(rows=rows, note=main.control.note or main.difference.note)
        exits, sizes = table.exits[:, self._pair], table.rows[self._pair]
        exposure = np.maximum(levels.exposure[self._pair].sum(axis=0), 1e-9)
        censoring = exits[CENSORED].sum(axis=0) / exposure * widths(self._cuts.ends)
        uncensored = np.exp(censoring / 2 - np.cumsum(censoring))
        shares = sizes / sizes.sum()
        found = hazard_ratio(risks.reshape(2, -1, 2), covariance, shares, uncensored)
        if found is None or not exits[EVENT].any(axis=1).all():
            return MarginalHazardRatio(rows=rows, note="an arm has too few events")
        ratio = Uncertain(found.logarithm, found.std_error, self._freedom)
        return MarginalHazardRatio(
            **vars(ratio.reported(rows, lambda value: math.exp(min(value, 700)))),
            constant_p=None if found.trend is None else 2 * stdtr(self._freedom, -abs(found.trend)),
        )

    def _follow_up(self) -> dict[ArmName, ArmFollowUp]:
        table = self._table
        if not table.rows.any():
            return dict.fromkeys(ARM_NAMES, ArmFollowUp())
        counts = np.vstack([table.exits.sum(axis=2), table.at_risk[:, -1]])
        shown = np.array(withhold(counts.T, self._min_cell).cells, float).T
        mean = (
            self._cuts.times[-1]
            * self._scores.levels.exposure.sum(axis=1)
            / np.maximum(table.rows, 1)
        )
        return _arms(np.nan_to_num(shown, nan=FEW), mean, self._pair)


def _arms(endings: Array, mean_time: Array, pair: list[int]) -> dict[ArmName, ArmFollowUp]:
    names = {"events": EVENT, "competing": COMPETING, "censored": CENSORED, "followed": FOLLOWED}
    return {
        name: ArmFollowUp(
            **{key: int(endings[at, arm]) for key, at in names.items() if endings[at, arm] != FEW},
            mean_time=None if mean_time[arm] == FEW else mean_time[arm],
        )
        for arm, name in zip(pair, ARM_NAMES, strict=True)
    }


def survival_warnings(results: Results) -> Iterator[Caution]:
    """Those about the follow-up in a survival study's `results`."""
    if results.survival is None:
        return
    short = [s for s, each in results.site_effects.items() if each["crude"].note == SHORT_FOLLOW_UP]
    if short:
        yield Caution(
            code="short_follow_up",
            message=f"In an arm at {listed(short, 5)}, nobody was followed to the horizon. The "
            "estimate takes the later hazards there from like patients at the other sites, which "
            "the data cannot check. A shorter horizon would not need that.",
        )
    arms = results.survival.follow_up.values()
    if any((arm.censored or 0) > _HEAVY_CENSORING * (arm.followed or math.inf) for arm in arms):
        yield Caution(
            code="heavy_censoring",
            message=f"In an arm, over {_HEAVY_CENSORING} patients were censored for each who "
            "reached the horizon. The estimate leans on their having fared like patients with the "
            "same covariates who stayed. Try a shorter horizon too.",
        )
