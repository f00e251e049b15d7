"""Warnings from the diagnostics that failed. They read the results, so they leak no count."""

from collections.abc import Iterable, Iterator

from causalrff.common.names import listed, quoted
from causalrff.common.results import Caution, Described, Results
from causalrff.common.results.diagnostics import IMBALANCE, MOST_CLIPPED, UNCONFIRMED
from causalrff.common.results.estimates import ONE_ARM, Subgroup
from causalrff.server.pipeline.infer.overlap import SEPARATED_ARMS

# The gravest first.
WARNINGS = (
    "no_overlap",
    "treatment_separated",
    "outcome_revealed",
    "no_interval",
    "events_below_noise",
    "mostly_noise",
    "not_converged",
    "control_shows_effect",
    "same_arm_sites_differ",
    "units_differ",
    "no_proxies",
    "not_a_proxy",
    "weak_proxies",
    "outcomes_missing",
    "confounder_missing",
    "codes_confound",
    "short_follow_up",
    "heavy_censoring",
    "poor_overlap",
    "target_unlike",
    "target_unrecorded",
    "few_rows",
    "heavy_tails",
    "stray_values",
    "covariate_unrecorded",
    "low_effective_size",
    "imbalance",
    "codes_imbalanced",
    "codes_unmatched",
    "sensitive_to_confounding",
    "sites_differ",
    "one_arm_site",
    "site_without_outcomes",
    "site_withheld",
    "site_below_noise",
    "analysis_refused",
    "outcome_without_effect",
    "outcome_lacks_sites",
    "subgroup_withheld",
    "empty_subgroup",
    "level_unrecorded",
    "patients_without_codes",
    "constant_column",
    "small_site",
    "heterogeneity_unconfirmed",
)

ENCODES = 0.55  # of the treatment's variance; cutting a normal covariate in half gives 0.64
LEADS = 0.05  # of that variance, for a covariate to be named when no single one encodes it
SEPARATED = 0.95  # a c-statistic
LEAST_EFFECTIVE = 0.25  # of an arm's patients
REVEALED = 0.05  # of the crude estimates' variance, left after adjustment
FRAGILE = 1.25  # an interval's E-value

_NOR_ANOTHER_ARM = (
    " Nor is one given for another arm, since it would be of these patients too. Leave such an arm "
    "out of the plan."
)


def gravest_first(warnings: Iterable[Caution]) -> list[Caution]:
    """These `warnings` in the order of `WARNINGS`."""
    return sorted(warnings, key=lambda warning: WARNINGS.index(warning.code))


def result_warnings(results: Results, treatment_shares: dict[str, float]) -> Iterator[Caution]:
    """For `results`, where each covariate explains its `treatment_shares` of the arm's variance."""
    yield from design_warnings(results, treatment_shares)
    yield from _fit(results)
    yield from _groups(results)
    yield from _heterogeneity(results)
    found, trial = results.e_value, results.study.treatment.probability is not None
    if found and not trial and results.latent is None and 1 < (found.interval or 1) < FRAGILE:
        yield Caution(
            code="sensitive_to_confounding",
            message="Weak hidden confounding could account for this effect. A factor that made "
            f"both the treatment and the outcome {found.interval:.2f} times as likely would be "
            "enough to bring the interval to no effect.",
        )


def design_warnings(results: Described, treatment_shares: dict[str, float]) -> Iterator[Caution]:
    """Those that need no outcome. The `results` and `treatment_shares` are as above."""
    yield from _overlap(results, treatment_shares)
    yield from _balance(results)


def outcome_revealed(results: Results, outcome_spreads: dict[str, float]) -> Iterator[Caution]:
    """For `results` whose model's outcome has these `outcome_spreads` along each covariate.

    It is judged within sites where it can be, since their own levels may explain much.
    """
    crude = adjusted = 0.0
    own = [each for each in results.site_effects.values() if each["crude"].std_error]
    for effects in own or [results.effects]:
        before, after = effects["crude"], effects["doubly_robust"]
        if before.std_error and after.std_error is not None:
            crude += ((after.rows or 1) * before.std_error) ** 2
            adjusted += ((after.rows or 1) * after.std_error) ** 2
    if outcome_spreads and adjusted < REVEALED * crude:
        leading = max(outcome_spreads, key=outcome_spreads.__getitem__)
        yield Caution(
            code="outcome_revealed",
            message=f"The covariates, above all {quoted(leading)}, predict the outcome almost "
            "exactly. If one was recorded after treatment, or is the outcome in another form, "
            "remove it: adjusting for it hides the effect, and makes the interval far too narrow.",
        )


def _overlap(results: Described, shares: dict[str, float]) -> Iterator[Caution]:
    overlap = results.overlap
    c_statistic = (overlap and overlap.c_statistic) or 0.5
    if c_statistic >= SEPARATED_ARMS:
        yield Caution(
            code="no_overlap",
            message="Treated and control patients are of different kinds, with almost none alike "
            "in both arms. These data cannot show the treatment's effect: no doubly robust "
            "estimate is given, and the model's own is a guess beyond the data."
            + _NOR_ANOTHER_ARM
            * results.study.has_several_arms,
        )
    encoding = [name for name, share in shares.items() if share > ENCODES]
    if encoding or c_statistic > SEPARATED:
        cause = f"{listed(encoding)} nearly tells"
        if not encoding:
            cause = "The site and the covariates together nearly tell"
            if max(shares.values(), default=0) > LEADS:
                leading = max(shares, key=shares.__getitem__)
                cause = f"The covariates, above all {quoted(leading)}, nearly tell"
        yield Caution(
            code="treatment_separated",
            message=f"{cause} who was treated. If that is a result or a record of the treatment, "
            "remove it from the covariates. If it decides the treatment, study only the patients "
            "who could have had either.",
        )
    if overlap is None or c_statistic >= SEPARATED_ARMS:
        return
    poor = [
        name for name, site in overlap.sites.items() if (site.share_clipped or 0) > MOST_CLIPPED
    ]
    if (share := overlap.share_clipped or 0) > MOST_CLIPPED or poor:
        who = (
            f"{share:.0%} of patients"
            if share > MOST_CLIPPED
            else f"Some patients at {listed(poor, 5)}"
        )
        yield Caution(
            code="poor_overlap",
            message=f"{who} were almost certain to get, or not to get, the treatment. Few like "
            "them are in the other arm, so their effect rests on the model more than on the "
            "data, and the interval may be too narrow. Consider narrower eligibility.",
        )
    weighted = [results.sites[site] for site in overlap.sites]
    if len(weighted) == len(results.sites):
        weighted = [results.total]
    for name, arm in (("control", overlap.control), ("treated", overlap.treated)):
        rows = sum(getattr(each, name) or 0 for each in weighted)
        if rows and arm.effective_rows is not None and arm.effective_rows < LEAST_EFFECTIVE * rows:
            who = f"{name} patients"
            if results.study.has_several_arms:
                who = "patients of " + ("this arm" if name == "treated" else "the reference arm")
            yield Caution(
                code="low_effective_size",
                message=f"After weighting, the {rows:,} {who} count as only about "
                f"{arm.effective_rows:,.0f}, because a few of them carry much of the weight.",
            )


def _fit(results: Results) -> Iterator[Caution]:
    primary = results.effects[results.primary]
    if primary.ci_low is None:
        yield Caution(
            code="no_interval",
            message=f"The main estimate has no confidence interval ({primary.note}), so it should "
            "not be quoted as a finding.",
        )
    if results.study.confounding == "latent" and results.latent is None:
        yield Caution(
            code="no_proxies",
            message="No three covariates that are declared as proxies share a common factor that "
            "these patients can show, so nothing can stand for a hidden confounder. All are "
            "adjusted for directly, as if every confounder were measured.",
        )
    for stage in results.convergence or []:
        if stage.converged is False:
            yield Caution(
                code="not_converged",
                message=f"The stage {quoted(stage.stage)} had not settled after its "
                f"{len(stage.trace)} rounds, so the estimates may be off. Look for extreme "
                "values, or for covariates in different units at different sites.",
            )


def _balance(results: Described) -> Iterator[Caution]:
    lines = sorted(results.balance or [], key=lambda line: -abs(line.after or 0))
    if names := list(dict.fromkeys(line.covariate for line in lines if line.flagged)):
        differ = f"differ in {listed(names, 5)} (standardised difference above {IMBALANCE})"
        yield Caution(
            code="imbalance",
            message=f"The randomised arms {differ}. Chance alone can cause that in a small trial, "
            "and the adjusted estimate allows for it."
            if results.study.treatment.probability is not None
            else f"After weighting, the arms still {differ}. The estimate relies on the outcome "
            "model to make up for that. In a small study, chance alone can cause it.",
        )


def _groups(results: Results) -> Iterator[Caution]:
    empty = [
        f"{quoted(group.covariate)} = {quoted(group.level)}"
        for group in results.subgroups or []
        if group.level is not None and _lacks_an_arm(group)
    ]
    if empty:
        yield Caution(
            code="empty_subgroup",
            message="No effect is given for a subgroup that lacks treated or control patients: "
            f"{'; '.join(empty[:8])}{'; and others' * (len(empty) > 8)}.",
        )
    thin = [
        site
        for site, effects in results.site_effects.items()
        if effects["doubly_robust"].estimate is not None and effects["doubly_robust"].ci_low is None
    ]
    if thin and len(results.sites) > 1:
        yield Caution(
            code="small_site",
            message=f"There are too few patients or events at {listed(thin, 5)} for an interval "
            "of the site's own. Those patients still count in the overall estimate.",
        )


def _lacks_an_arm(group: Subgroup) -> bool:
    adjusted = group.effects["doubly_robust"]
    one_arm = group.treated is not None and group.treated in (0, group.rows)
    one_arm |= bool(group.contrasts) and group.effects["crude"].note == ONE_ARM
    return adjusted.estimate is None and (one_arm or (bool(group.contrasts) and adjusted.rows == 0))


def _heterogeneity(results: Results) -> Iterator[Caution]:
    sites = results.between_sites
    if sites and sites.differ:
        yield Caution(
            code="sites_differ",
            message="The effect differs between sites by more than chance explains "
            f"(I² = {sites.i_squared:.0%}). The overall figure is an average that may fit none of "
            "them, so read each site's own.",
        )
    if results.external_controls and results.external_controls.disagree:
        yield Caution(
            code="same_arm_sites_differ",
            message="Sites of the same arm have different outcomes, beyond what the covariates and "
            "chance explain. The arms' sites may differ in that way too, which would pass for an "
            "effect. Quote the wider interval, and look for a covariate that is missing.",
        )
    if results.heterogeneity and not results.heterogeneity.confirmed:
        yield Caution(code="heterogeneity_unconfirmed", message=UNCONFIRMED)
