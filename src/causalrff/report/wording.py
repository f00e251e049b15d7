"""Results in words and rounded numbers, for the page and the terminal."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from causalrff.common.names import counted
from causalrff.common.results import Described, Estimate, PeerSites, Results
from causalrff.common.results.blinding import Blinding
from causalrff.common.results.diagnostics import MOST_CLIPPED, MUCH_LOST, ArmName
from causalrff.common.results.survival import MarginalHazardRatio
from causalrff.report.arms import ArmWording, by_comparison
from causalrff.report.controls import control_clauses
from causalrff.report.outcomes import YES_NO, outcome_wording


def fixed(value: float, digits: int, sign: str = "") -> str:
    """`value` to `digits` decimal places, with thousands marks. A `sign` of "+" always shows it."""
    return f"{value:{sign}z,.{digits}f}"


def decimals(size: float | None, figures: int = 2) -> int:
    """How many decimal places show `figures` significant figures of a number of this `size`."""
    return min(max(figures - 1 - math.floor(math.log10(abs(size))), 0), 20) if size else figures


def p_value(value: float) -> str:
    """The p-value `value` as a journal writes it, such as "p = 0.034"."""
    return "p < 0.001" if value < 0.001 else f"p = {value:.{3 if value < 0.1 else 2}f}"


def bare_p_value(value: float | None) -> str:
    """Any p-value `value` for a column of them, such as "0.034" or "< 0.001"."""
    return "" if value is None else p_value(value).removeprefix("p ").removeprefix("= ")


@dataclass(frozen=True)
class Units:
    """How a study's effects are written: multiplied by `factor`, to `digits` decimal places."""

    factor: float
    digits: int

    @classmethod
    def of(cls, results: Results, *, percent: bool) -> Self:
        """For differences in `results`, to two significant figures of the standard error.

        With `percent`, an outcome that is a probability is written in percentage points.
        """
        factor = outcome_wording(results).factor if percent else 1
        effects = [results.effects[results.primary], *results.effects.values()]
        sizes = [e.std_error or 0 for e in effects] + [e.estimate or 0 for e in effects]
        return cls(factor, decimals(factor * next(filter(None, sizes), 0)))

    @classmethod
    def of_estimate(cls, found: Estimate) -> Self:
        """For one that was `found` in units of its own, to two figures of its standard error."""
        return cls(1, decimals(found.std_error or found.estimate))

    @classmethod
    def of_ratios(cls, results: Results) -> Self:
        """For the ratios in `results`, with a third decimal place if any is that precise."""
        ratios = [each for pair in (results.ratios or {}).values() for each in pair.values()]
        return cls(1, 3 if any((each.std_error or 1) < 0.03 for each in ratios) else 2)

    def number(self, value: float, sign: str = "") -> str:
        """`value` in these units. A `sign` of "+" always shows it."""
        return fixed(self.factor * value, self.digits, sign)

    def interval(self, found: Estimate) -> str | None:
        """The interval of `found` as "low to high", or None if it has none."""
        if found.ci_low is None or found.ci_high is None:
            return None
        return f"{self.number(found.ci_low)} to {self.number(found.ci_high)}"


def is_trial(results: Described) -> bool:
    """Whether the treatment was randomised in the study of these `results`."""
    return results.study.treatment.probability is not None


def adjusted_name(results: Described) -> str:
    """What the doubly robust estimate of `results` is called."""
    return "Covariate-adjusted" if is_trial(results) else "Doubly robust"


def exclusion(results: Described, reason: str) -> str:
    """A `reason` for leaving rows out of `results`, with its column's label."""
    kind, colon, column = reason.partition(": ")
    return kind + colon + results.study.title(column)


def estimator_names(results: Results) -> dict[str, str]:
    """The name that a reader sees for each estimator in `results`, by its key."""
    model = "Hidden-confounder model" if results.primary == "causalrff" else "CausalRFF model"
    names = {"crude": "Crude", "causalrff": model, "doubly_robust": adjusted_name(results)}
    if is_trial(results):
        names["crude"] = "Unadjusted"
    return {key: names.get(key, key) for key in results.effects}


def _arm_names(results: Described) -> tuple[str, str | None]:
    """The control arm needs no name if it is merely the treatment's absence."""
    treatment = results.study.treatment
    name, (control, *others) = results.study.title(treatment.column), treatment.labels
    if not others[1:] and (others[0].lower(), control.lower()) in YES_NO.items():
        return name, None
    return f"{name} = {' or '.join([each.arm for each in results.comparisons] or others)}", control


def _among(results: Described) -> str:
    return f" among {results.study.population}" * bool(
        results.study.estimand != "ate" or results.study.target
    )


def question(results: Described) -> str:
    """The question that the study of `results` asked, as a sentence."""
    treated, control = _arm_names(results)
    against = f", compared with {control}," if control else ""
    among = f",{_among(results)}" if _among(results) else ""
    treated = "assignment to " * is_trial(results) + treated
    return f"How does {treated}{against} change {outcome_wording(results).subject}{among}?"


def answer(results: Results) -> str:
    """Each primary estimate of `results` and its interval, as a sentence."""
    return " ".join(answers(results))


def answers(results: Results) -> list[str]:
    """The `answer` for `results`, in a sentence for each comparison."""
    sentences, is_opened = [], False
    for each in by_comparison(results):
        sentences.append(_sentence(each, "It" if is_opened else _opening(each)))
        is_opened |= each.effects[each.primary].estimate is not None
    return sentences


def _opening(results: Results) -> str:
    """Whom the estimate is from, and what it is of."""
    found = results.effects[results.primary]
    patient = "randomised patient" if is_trial(results) else "patient"
    who = f"In {counted(found.rows, patient)} at" if found.rows else "At"
    if results.target:
        who = f"From {counted(found.rows, patient)} at" if found.rows else "From"
    where = counted(len(results.sites), "site")
    if results.left_out:
        where = f"{len(results.sites)} of the plan's {len(results.study.sites)} sites"
    codes, confounders = {each.code for each in results.warnings}, results.missing_confounders
    if codes & {"site_withheld", "site_without_outcomes"} or (
        confounders and confounders.sites_left_out
    ):
        where = f"those of the {where} that could be analysed"
    elif "one_arm_site" in codes:
        where = f"those of the {where} that had {every_arm(results)}"
    return f"{who} {where}, {outcome_wording(results).subject}{_among(results)}"


def every_arm(results: Described) -> str:
    """All the arms of `results`, in words."""
    return "every arm" if results.study.has_several_arms else "both arms"


def _sentence(results: Results, opening: str) -> str:
    found, units = results.effects[results.primary], Units.of(results, percent=True)
    if found.estimate is None:
        suffix = f" for {_arm_names(results)[0]}" * results.study.has_several_arms
        return f"These data give no estimate{suffix} ({found.note or 'see the warnings'})."
    treated, control = _arm_names(results)
    outcome = outcome_wording(results)
    size = f"{units.number(abs(found.estimate))} {outcome.spoken_unit}".rstrip()
    sentence = (
        f"{opening} was an estimated {size} "
        f"{'lower' if found.estimate < 0 else 'higher'} with {treated} "
        f"than {f'with {control}' if control else 'without'}"
    )
    if found.ci_low is None or found.ci_high is None:
        sentence += ", but no interval can be given"
    else:
        sentence += (
            f" (difference {units.number(found.estimate, '+')}, 95% CI {units.interval(found)})"
        )
        sentence += "; the data are also compatible with no effect" * (
            found.ci_low <= 0 <= found.ci_high
        )
    return "; ".join([sentence, *_caveats(results, units)]) + "."


def _caveats(results: Results, units: Units) -> Iterator[str]:
    """What nobody should quote the estimate without."""
    if external := results.external_controls:
        yield (
            "this compares different sites, so it assumes that patients with the same covariates "
            "and treatment would fare alike at any of them"
        )
        if external.widened:
            yield (
                "but sites of the same arm do not, and allowing for that the interval is "
                f"{units.interval(external.widened)}"
            )
    yield from control_clauses(results, units.interval(results.calibrated or Estimate()))
    lost = results.missing_outcomes or {}
    worst = max(lost, key=lambda arm: lost[arm].share or 0, default=None)
    if worst and (lost[worst].share or 0) > MUCH_LOST:
        names = ArmWording.of(results).patients
        shares = " and ".join(f"{_share(lost[a].share)} of {names[a]}" for a in reversed(lost))
        clause = f"but {shares} patients lack the outcome"
        if not results.target and (tipping := tipping_point(results, worst)):
            clause += f", and there would be no effect if those {names[worst]} patients {tipping}"
        yield clause
    overlap = results.overlap
    if overlap and (share := overlap.share_clipped or 0) > MOST_CLIPPED:
        other = "another" if results.study.has_several_arms else "the other"
        yield (
            f"but {share:.0%} of patients have hardly anyone like them in {other} arm, and the "
            "interval holds only if their effect is like the others'"
        )
    between = results.between_sites
    if between and between.differ:
        clause = f"the effect differs between sites (I² = {between.i_squared:.0%})"
        if between.random_effects and results.primary == "doubly_robust":
            mean = units.interval(between.random_effects)
            clause += f", so for other sites like these its mean could be {mean}"
        yield clause


def _share(share: float | None) -> str:
    return "a few" if share is None else f"{share:.{int(share < 0.01)}%}" if share else "none"


def tipping_point(results: Results, arm: ArmName, of_interval: bool = False) -> str | None:
    """How those in an `arm` who lack the outcome would have to differ to undo the `results`.

    That is for the doubly robust estimate to be no effect, or `of_interval` for it to reach that.
    """
    lost = (results.missing_outcomes or {})[arm]
    shift = lost.interval_tipping_point if of_interval else lost.tipping_point
    if not shift:
        return None
    outcome, units = outcome_wording(results), Units.of(results, percent=True)
    size = f"{units.number(abs(shift))} {outcome.spoken_unit}".rstrip()
    impossible = ", which cannot be" * (abs(shift) > results.study.outcome.kind.largest_effect)
    direction = "higher" if shift > 0 else "lower"
    return f"had a {outcome.level.lower()} {size} {direction} than others like them{impossible}"


def constancy(ratio: MarginalHazardRatio) -> str:
    """Whether a hazard `ratio` holds at all times, as a sentence, if that was tested."""
    if ratio.constant_p is None:
        return ""
    if ratio.constant_p < 0.05:
        return (
            f"The hazard ratio changes with time ({p_value(ratio.constant_p)}), so this is only "
            "its average. Quote the risks or the restricted mean."
        )
    return (
        f"There is no sign that the hazard ratio changes with time ({p_value(ratio.constant_p)})."
    )


def assumption(results: Results) -> str:
    """What the primary estimate of `results` assumes about confounding and censoring."""
    censoring = " Censored patients are taken to have fared like similar ones who stayed."
    carried = (
        f" Patients of {results.study.target} are taken to respond as the study's do who have the "
        "same covariates."
    )
    return (
        _confounding(results) + censoring * bool(results.survival) + carried * bool(results.target)
    )


def _confounding(results: Results) -> str:
    if results.primary == "causalrff":
        return "This assumes that the covariates are noisy proxies of a hidden confounder."
    if results.study.treatment.probability is not None:
        return "Treatment was randomised, with a known probability."
    if results.external_controls:
        return (
            "The controls are external: the covariates must hold every way in which sites differ."
        )
    return "This assumes that the covariates include every confounder."


def moment(when: datetime) -> str:
    """The time `when`, as a report gives it."""
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def blinding(record: Blinding) -> str:
    """When a study with this `record` was unblinded, relative to its diagnostics, in sentences."""
    made = record.diagnostics.made
    seconds = max(int((record.unblinded - made).total_seconds()), 0)
    lengths = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((name for name, length in lengths.items() if seconds >= 2 * length), "second")
    text = (
        f"The study was blinded: its diagnostics were made at {moment(made)}, before any outcome "
        f"was used, and it was unblinded {counted(seconds // lengths.get(unit, 1), unit)} later, "
        f"at {moment(record.unblinded)}."
    )
    if before := record.unblinded_before:
        text += f" But another run of the same plan had been unblinded at {moment(before)}."
    return text


def largest_sites(results: Described, most: int) -> list[str]:
    """The `most` largest sites of `results`, in order of name, with 9 before 10."""
    by_size = sorted(results.sites, key=lambda site: -(results.sites[site].rows or 0))
    return sorted(by_size[:most], key=lambda site: re.sub(r"\d+", lambda n: n[0].zfill(20), site))


def largest_groups(results: Results, most: int) -> list[tuple[int, PeerSites]]:
    """At `most` so many peer groups of `results`, each with its number, in order."""
    by_size = sorted(enumerate(results.transfer.groups, 1), key=lambda each: -len(each[1].sites))
    return sorted(by_size[:most], key=lambda each: each[0])


def pair_factors(results: Results) -> list[float]:
    """The transfer factors between the sites of `results`: each pair's, or else their extremes."""
    transfer = results.transfer
    if transfer.factors:
        return [factor for at, row in enumerate(transfer.factors) for factor in row[at + 1 :]]
    within = sorted(group.within for group in transfer.groups)
    pairs = [within[:2], within[-2:]] if transfer.between is not None else []
    across = [(transfer.between or 0) * math.sqrt(math.prod(pair)) for pair in pairs]
    return [group.within for group in transfer.groups if group.sites[1:]] + across
