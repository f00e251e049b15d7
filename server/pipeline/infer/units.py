"""Whether a site records a column in other units than the rest do."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.names import listed, quoted
from causalrff.common.records import Array
from causalrff.common.results import Caution
from causalrff.common.study.codes import CODE_COUNT

LEAST_FOR_UNITS = 10  # values, below which a standard deviation says little


def named_sites(names: Array) -> str:
    """The sites with these `names`, as part of a sentence."""
    return f"{'site' if len(names) == 1 else 'sites'} {listed(names, 5)}"


def units_differ(
    column: str, sites: Array, counts: Array, mean: Array, sd: Array
) -> Iterator[Caution]:
    """Any warning for a `column` that has these `counts`, this `mean` and `sd` at the `sites`."""
    usable = counts >= LEAST_FOR_UNITS
    if usable.sum() < 2:
        return
    counts, mean, sd = counts[usable], mean[usable], sd[usable]
    usual_mean, usual_sd = _median(mean, counts), _median(sd, counts)
    odd = _out_of_scale(counts, mean, sd, usual_mean, usual_sd)
    if odd.any():
        first = np.flatnonzero(odd)[0]
        fault, mend = (
            "may be in other units",
            "If so, correct it with `scale` in the site's mapping.toml and run again.",
        )
        if column == CODE_COUNT:
            fault, mend = (
                "differs greatly",
                "Check that each site exported the same kinds of code, over as long a time.",
            )
        yield Caution(
            code="units_differ",
            message=f"{quoted(column)} {fault} at {named_sites(sites[usable][odd])}: "
            f"{'its' if odd.sum() == 1 else 'at the first, its'} mean is about {mean[first]:.4g} "
            f"(SD {sd[first]:.3g}), against {usual_mean:.4g} (SD {usual_sd:.3g}) elsewhere. "
            f"{mend}",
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
