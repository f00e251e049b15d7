"""Warnings from the diagnostics that failed. They read the results, so they leak no count."""

from collections.abc import Iterator

from causalrff.common.names import listed, quoted
from causalrff.common.results import Caution, Results
from causalrff.common.results.diagnostics import IMBALANCE
from causalrff.common.results.estimates import ONE_ARM
from causalrff.server.pipeline.infer.overlap import NO_OVERLAP

ENCODES = 0.55  # of the treatment's variance; cutting a normal covariate in half gives 0.64
LEADS = 0.05  # of that variance, for a covariate to be named when no single one encodes it
SEPARATED = 0.95  # a c-statistic
MOST_CLIPPED = 0.05
LEAST_EFFECTIVE = 0.25  # of an arm's patients
REVEALED = 0.05  # of the crude estimates' variance, left after adjustment
FRAGILE = 1.25  # an interval's E-value


def result_warnings(results: Results, treatment_shares: dict[str, float]) -> Iterator[Caution]:
    """`treatment_shares` is how much of the treatment's variance each covariate explains."""
    yield from _overlap(results, treatment_shares)
    yield from _allocation(results)
    yield from _pooling(results)
    yield from _fit(results)
    yield from _balance(results)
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


def outcome_revealed(results: Results, outcome_shares: dict[str, float]) -> Iterator[Caution]:
    """Judged within sites, whose own levels may explain much of the outcome."""
    crude = adjusted = 0.0
    for effects in results.site_effects.values():
        before, after = effects["crude"], effects["doubly_robust"]
        if before.std_error and after.std_error is not None and after.rows:
            crude += (after.rows * before.std_error) ** 2
            adjusted += (after.rows * after.std_error) ** 2
    leading = max(outcome_shares, key=outcome_shares.__getitem__)
    if adjusted < REVEALED * crude:
        yield Caution(
            code="outcome_revealed",
            message=f"The covariates, above all {quoted(leading)}, predict the outcome almost "
            "exactly. If one was recorded after treatment, or is the outcome in another form, "
            "remove it: adjusting for it hides the effect, and makes the interval far too narrow.",
        )


def _allocation(results: Results) -> Iterator[Caution]:
    chance, total = results.study.treatment.probability, results.total
    if chance is None or not total.rows or total.treated is None:
        return
    noise = (results.privacy and results.privacy.count_noise) or 0
    variance = total.rows * chance * (1 - chance) + len(results.sites) * noise**2
    if abs(total.treated - chance * total.rows) > 4 * variance**0.5:
        yield Caution(
            code="allocation_mismatch",
            message=f"The plan gives each patient a {chance:.0%} chance of treatment, but "
            f"{total.treated / total.rows:.0%} were treated, which chance does not explain. The "
            "interval is wrong if that figure is. Correct `probability`, or remove it.",
        )


def _pooling(results: Results) -> Iterator[Caution]:
    study = results.study
    observed = study.treatment.probability is None
    if study.model.transfer == "pooled" and len(results.sites) > 1 and observed:
        yield Caution(
            code="sites_pooled",
            message='With transfer = "pooled", nothing adjusts for differences between sites, and '
            "no check here would show them. If the sites differ both in how often they treat and "
            'in their outcomes, the estimate is biased. The default, "learned", adjusts for that.',
        )


def _overlap(results: Results, shares: dict[str, float]) -> Iterator[Caution]:
    overlap = results.overlap
    c_statistic = (overlap and overlap.c_statistic) or 0.5
    if c_statistic >= NO_OVERLAP:
        yield Caution(
            code="no_overlap",
            message="Treated and control patients are of different kinds, with almost none alike "
            "in both arms. These data cannot show the treatment's effect: no doubly robust "
            "estimate is given, and the model's own is a guess beyond the data.",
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
    if overlap is None or c_statistic >= NO_OVERLAP:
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
    for name, arm, rows in (
        ("control", overlap.control, results.total.control),
        ("treated", overlap.treated, results.total.treated),
    ):
        if rows and arm.effective_rows is not None and arm.effective_rows < LEAST_EFFECTIVE * rows:
            yield Caution(
                code="low_effective_size",
                message=f"After weighting, the {rows:,} {name} patients count as only about "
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
            message="No covariate that varies is a proxy, so nothing can stand for a hidden "
            "confounder. These are the estimates that assume that every confounder is measured.",
        )
    for stage in results.convergence or []:
        if stage.converged is False:
            yield Caution(
                code="not_converged",
                message=f"The stage {quoted(stage.stage)} had not settled after its "
                f"{len(stage.trace)} rounds, so the estimates may be off. Look for extreme "
                "values, or for covariates in different units at different sites.",
            )


def _balance(results: Results) -> Iterator[Caution]:
    lines = sorted(results.balance or [], key=lambda line: -abs(line.after or 0))
    if names := list(dict.fromkeys(line.covariate for line in lines if line.flagged)):
        yield Caution(
            code="imbalance",
            message=f"After weighting, the arms still differ in {listed(names, 5)} (standardised "
            f"difference above {IMBALANCE}). The estimate relies on the outcome model to make up "
            "for that. In a small study, chance alone can cause it.",
        )


def _groups(results: Results) -> Iterator[Caution]:
    empty = [
        f"{quoted(group.covariate)} = {quoted(group.level)}"
        for group in results.subgroups or []
        if group.level is not None and group.effects["doubly_robust"].note in _EMPTY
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
        if (effects["doubly_robust"].note or "").startswith("too few")
    ]
    if thin and len(results.sites) > 1:
        yield Caution(
            code="small_site",
            message=f"There are too few patients or events at {listed(thin, 5)} for an interval "
            "of the site's own. Those patients still count in the overall estimate.",
        )


_EMPTY = ("no patients", ONE_ARM)


def _heterogeneity(results: Results) -> Iterator[Caution]:
    sites = results.between_sites
    if (
        sites
        and sites.p_value is not None
        and sites.p_value < 0.05
        and (sites.i_squared or 0) > 0.5
    ):
        yield Caution(
            code="sites_differ",
            message="The effect differs between sites by more than chance explains "
            f"(I² = {sites.i_squared:.0%}). The overall figure is an average that may fit none of "
            "them, so read each site's own.",
        )
    if results.heterogeneity and results.heterogeneity.p_value >= 0.05:
        yield Caution(
            code="heterogeneity_unconfirmed",
            message="The model's differences in effect from one patient to the next were not "
            "confirmed on held-out patients. Do not use them to choose whom to treat. This does "
            "not weaken the average effect.",
        )
