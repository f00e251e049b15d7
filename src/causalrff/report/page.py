"""report.html: one file with no script, which fetches nothing."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from causalrff.common.names import counted
from causalrff.common.results import Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.diagnostics import IMBALANCE
from causalrff.report import arms, further, geometry, targeting, wording
from causalrff.report.codes import shown_codes
from causalrff.report.outcomes import outcome_wording

MOST_SITES = 40  # that a table or plot names; the CSV files have them all


def render_page(results: Results) -> str:
    """The text of report.html for `results`."""
    return (
        _environment()
        .get_template("page.html")
        .render(
            r=results,
            study=results.study,
            outcome=outcome_wording(results),
            units=wording.Units.of(results, percent=True),
            trial=wording.is_trial(results),
            adjusted=wording.adjusted_name(results),
            names=wording.estimator_names(results),
            shown_sites=wording.largest_sites(results, MOST_SITES),
        )
    )


def render_diagnostics(found: Diagnostics) -> str:
    """The text of diagnostics.html for what a blinded study has `found`."""
    page = _environment().get_template("diagnostics.html")
    return page.render(
        r=found,
        study=found.study,
        trial=wording.is_trial(found),
        shown_sites=wording.largest_sites(found, MOST_SITES),
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("causalrff.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a template is compiled to be used once
    )
    environment.globals.update(
        wording=wording,
        arms=arms,
        targeting=targeting,
        geometry=geometry,
        Axis=geometry.Axis,
        IMBALANCE=IMBALANCE,
        RATIO_UNITS=further.RATIO_UNITS,
        zip=zip,
        shown_codes=shown_codes,
    )
    environment.filters.update(
        counted=counted,
        of_arm=arms.of_arm,
        outcome_lines=further.outcome_lines,
        fixed=wording.fixed,
        minus=_true_minus,
        shade=geometry.shade,
        titles=lambda columns, study: map(study.title, columns),
    )
    return environment


def _true_minus(text: str) -> str:
    """A hyphen that stands for a sign becomes one, so that a line cannot break after it."""
    return re.sub(r"(?<![^\s(])-(?=\d)", "−", text)
