"""Warnings about the data, from the first round's moments alone."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.names import counted, listed, quoted
from causalrff.common.records import Array
from causalrff.common.results import Caution
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.infer.patients import Tally, pooled

OUTCOME, TREATMENT = -2, -1  # their places in a description's covariance
ROWS_PER_COLUMN = 10
HEAVY_KURTOSIS = 20.0  # a normal outcome has 3, and an exponential one 9
LEAST_FOR_UNITS = 10
SURPRISING_ABSENCE = 5.0  # the patients expected at a level, going by the other sites


def data_warnings(
    study: Study, sites: tuple[str, ...], description: Description, tallies: list[Tally]
) -> Iterator[Caution]:
    named = np.array(sites, object)
    yield from _units(study, named, description, tallies)
    if not description.two_armed.all():
        yield Caution(
            code="one_arm_site",
            message=f"There is only one arm at {_sites(named[~description.two_armed])}. Those "
            "patients help to fit the model, but are left out of the main estimate. Any effect "
            "predicted for a patient there is borrowed from the other sites.",
        )
    columns = description.scaling.size
    if description.rows.sum() < ROWS_PER_COLUMN * columns:
        yield Caution(
            code="few_rows",
            message=f"There are fewer than {ROWS_PER_COLUMN} patients for each of the "
            f"{counted(columns, 'covariate column')}. The adjustment may be incomplete and the "
            "intervals too narrow. Add patients, or drop covariates or merge their levels.",
        )
    if study.outcome.type == "continuous" and description.outcome_kurtosis > HEAVY_KURTOSIS:
        yield Caution(
            code="heavy_tails",
            message=f"A few patients have extreme values of {quoted(study.outcome.column)} "
            f"(kurtosis {description.outcome_kurtosis:.0f}, against 3 for a bell curve). They can "
            "sway the estimate and make its interval unreliable. Check for errors of entry, or "
            "analyse the outcome's logarithm.",
        )
    yield from _constants(description, tallies)
    yield from _unrecorded(named, description, tallies)


def explained_shares(
    description: Description, tallies: list[Tally], target: int
) -> dict[str, float]:
    """How much of the `TREATMENT`'s or `OUTCOME`'s variance each covariate explains alone."""
    covariance, shares = description.covariance, {}
    for tally in tallies:
        own = np.intersect1d([*tally.columns, tally.gap_column], description.scaling.kept)
        sd = np.sqrt(np.diag(covariance)[[*own, target]])
        correlation = covariance[np.ix_([*own, target], [*own, target])] / np.outer(sd, sd)
        inner = correlation[:-1, :-1] + 1e-9 * np.eye(len(own))
        share = correlation[-1, :-1] @ np.linalg.solve(inner, correlation[:-1, -1])
        shares[tally.covariate] = float(share)
    return shares


def _sites(names: Array) -> str:
    return f"{'site' if len(names) == 1 else 'sites'} {listed(names, 5)}"


def _constants(description: Description, tallies: list[Tally]) -> Iterator[Caution]:
    dropped = []
    for tally in tallies:
        counts = tally.counts[:, :, :-1].sum(axis=(0, 1))
        if not np.isin(tally.columns, description.scaling.kept).any():
            cause = "has one value for all" if counts.any() else "is never recorded"
            dropped.append(f"{quoted(tally.covariate)}, which {cause}")
        elif empty := [level for level, n in zip(tally.levels, counts, strict=False) if not n]:
            dropped.append(f"{quoted(tally.covariate)} = {listed(empty)}, which nobody has")
    if dropped:
        yield Caution(
            code="constant_column",
            message=f"Dropped from the adjustment: {'; '.join(dropped)}.",
        )


def _unrecorded(named: Array, description: Description, tallies: list[Tally]) -> Iterator[Caution]:
    """The results list every absence. These are the ones that chance does not explain."""
    least, covariates, levels = description.min_cell.max(), [], []
    for tally in tallies:
        counts, name = tally.counts[:, :, :-1].sum(axis=1), quoted(tally.covariate)
        present, rows = counts.sum(axis=1), description.rows
        expected = rows * present.sum() / np.maximum(rows.sum() - rows, 1)
        if (where := (present == 0) & (expected >= max(SURPRISING_ABSENCE, least))).any():
            covariates.append(f"{name} at {_sites(named[where])}")
        for level, seen in zip(tally.levels, counts.T, strict=False):
            expected = present * seen.sum() / np.maximum(present.sum() - present, 1)
            surprising = max(SURPRISING_ABSENCE, np.log(len(named) * 20))
            if (where := (seen == 0) & (expected >= surprising) & (present >= least)).any():
                levels.append(f"{name} = {quoted(level)} at {_sites(named[where])}")
    if covariates:
        yield Caution(
            code="covariate_unrecorded",
            message=f"No patient has a value for {_some(covariates)}. Confounding by such a "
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


def _units(
    study: Study, named: Array, description: Description, tallies: list[Tally]
) -> Iterator[Caution]:
    columns = {tally.covariate: tally.columns[0] for tally in tallies if not tally.levels}
    if study.outcome.type == "continuous":
        columns[study.outcome.column] = -1
    tables = (description.present, description.means, description.squares)
    means, variances = pooled(*(table.swapaxes(0, 1) for table in tables))
    for name, at in columns.items():
        counts = description.present[:, :, at].sum(axis=1)
        usable = counts >= max(LEAST_FOR_UNITS, description.min_cell.max())
        if usable.sum() < 2:
            continue
        counts, mean, sd = counts[usable], means[usable, at], np.sqrt(variances[usable, at])
        usual_mean, usual_sd = _median(mean, counts), _median(sd, counts)
        odd = _out_of_scale(counts, mean, sd, usual_mean, usual_sd)
        if odd.any():
            first = np.flatnonzero(odd)[0]
            yield Caution(
                code="units_differ",
                message=f"{quoted(name)} may be in other units at {_sites(named[usable][odd])}: "
                f"{'its' if odd.sum() == 1 else 'at the first, its'} mean is {mean[first]:.4g} "
                f"(SD {sd[first]:.3g}), against {usual_mean:.4g} (SD {usual_sd:.3g}) elsewhere. "
                "If so, correct it with `scale` in the site's mapping.toml and run again.",
            )


def _median(values: Array, counts: Array) -> float:
    """One site's own value, so that an odd site cannot pull it. The larger site breaks a tie."""
    weights = 1 + counts / counts.sum() / 2
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _out_of_scale(
    counts: Array, mean: Array, sd: Array, usual_mean: float, usual_sd: float
) -> Array:
    """Far off in mean, or in spread, or in both by one factor as a change of units makes them."""
    if not usual_sd:
        return np.zeros(len(counts), bool)
    noise = counts**-0.5
    with np.errstate(divide="ignore", invalid="ignore"):
        by_mean, by_sd = np.log(mean / usual_mean), np.log(sd / usual_sd)
        shifted = np.abs(mean - usual_mean) > 3 * (1 + noise) * usual_sd
        stretched = (np.abs(by_sd) > np.log(3) + 4 * noise) & (sd > 0)
        rescaled = (np.abs(by_sd) > np.log(1.6) + 2 * noise) & (np.abs(by_mean - by_sd) < 0.2)
    return np.asarray(shifted | stretched | rescaled)
