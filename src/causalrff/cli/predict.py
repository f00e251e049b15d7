"""`causalrff predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from causalrff.cli.progress import show_progress
from causalrff.common.activity import activity


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A result's model.npz.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Patients, with their covariates.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")],
    site: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The site whose model applies. Omit it for one not in the study."
        ),
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The site's own names, codes and units.")
    ] = None,
    codes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="If the plan had codes: rows of patient id and code."),
    ] = None,
    at: Annotated[
        float | None,
        typer.Option(
            metavar="TIME", help="For a survival study: risks by this time, not the horizon."
        ),
    ] = None,
) -> None:
    """Write each patient's predicted effect, with its interval, beside their columns."""
    import numpy as np

    from causalrff.common.data.reader import Reader
    from causalrff.common.data.summary import prediction_notes
    from causalrff.common.data.writing import check_output, write_beside
    from causalrff.common.models.prediction import prediction_columns
    from causalrff.common.names import counted, printable
    from causalrff.common.results.diagnostics import UNCONFIRMED
    from causalrff.common.results.model import Model

    fitted = Model.read(model).at(at)
    names = prediction_columns(fitted.study)
    fitted.place(site)  # before a large file is read
    with show_progress():
        fitted.expects(codes)
        reader = Reader.for_covariates(file, fitted.study, mapping)
        read = [file, model, *filter(None, [mapping, codes])]
        check_output(out, reader.table, list(names), inputs=read)
        inputs = covariates = reader.covariates()
        if table := reader.code_table(codes, mapping) if codes else None:
            inputs = np.hstack([covariates, table.covariates(fitted.codes or ())])
        activity.debug("predicting for %s", counted(len(covariates), "patient"))
        others = range(1, len(fitted.study.arms))
        by_arm = {arm: fitted.predict(inputs, site, arm) for arm in others}
        added = {name: getattr(by_arm[arm], field) for name, (arm, field) in names.items()}
        write_beside(reader.table, added, out)

    notes = prediction_notes(reader, covariates, fitted.unseen.ignored, fitted.unseen.levels)
    if table:
        notes.append(
            f"{counted(int(np.sum(table.counts == 0)), 'patient')} had no code, and "
            f"{counted(table.unmatched, 'id')} in the table of codes matched no patient."
        )
    if outside := int(added["outside"].sum()):
        notes.append(
            f"`outside` marks {counted(outside, 'patient')} with a value beyond what the study saw."
            " Check those values, and do not rely on those predictions."
        )
    if site is None:
        notes.append(
            "With no --site, these are for a site that was not in the study, but is like its "
            f"{len(fitted.sites):,}. The intervals include how sites differ."
        )
    if fitted.heterogeneity_confirmed is False:
        notes.append(f"Warning (heterogeneity_unconfirmed): {UNCONFIRMED}")
    for note in notes:
        print(note, file=sys.stderr)
    outcome = fitted.study.outcome
    what = (
        f"risks by {at or outcome.horizon:g} {outcome.time_unit}"
        if outcome.horizon
        else "predictions"
    )
    print(f"Wrote {what} for {counted(len(covariates), 'patient')} to {printable(str(out))}")
