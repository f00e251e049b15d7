"""The result folder: results.json, model.npz, report.html, the tables and the figures."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from causalrff.common.errors import InputError, writing
from causalrff.common.names import listed, printable
from causalrff.common.results import FORMAT, Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.estimates import Entry
from causalrff.common.results.model import Model
from causalrff.common.storage.replacing import current_file, finish_replacing, replace_files
from causalrff.report.drawing import signature
from causalrff.report.figures import FIGURES, render_figures
from causalrff.report.page import render_diagnostics, render_page
from causalrff.report.tables import TABLES, render_tables, table_names

RESULTS, MODEL, PAGE = "results.json", "model.npz", "report.html"
DIAGNOSTICS, DIAGNOSTICS_PAGE = "diagnostics.json", "diagnostics.html"
_MEND = "Give the folder that a study's results were saved in."

EntryT = TypeVar("EntryT", bound=Entry)


class _ResultsVersion(BaseModel):
    format: int


def check_folder(folder: Path, figures: Iterable[str] = ()) -> set[str]:
    """The files of earlier results in `folder`, which new ones may replace.

    Raises `InputError` if any other file there has a name that results, or their `figures`, use.
    """
    finish_replacing(folder)
    present = [
        name for name in (RESULTS, MODEL, PAGE, *TABLES, *figures) if (folder / name).exists()
    ]
    try:
        written = {RESULTS, MODEL, PAGE, *table_names(_read_results(folder / RESULTS))}
    except InputError:
        written = set()
    earlier = {name for name in written if (folder / name).is_file()}
    earlier |= {file.name for file in folder.glob(FIGURES) if _is_figure(file)}
    if others := [name for name in present if name not in earlier]:
        raise InputError(
            f"{folder} already has {listed(others)}, which the results would replace, and which "
            "no earlier results there account for. Choose another folder, or move them."
        )
    return earlier


def write_folder(results: Results, model: Model, folder: Path) -> None:
    """Save `results` and `model` in `folder`, replacing earlier results whole or not at all."""
    figures = render_figures(page := render_page(results))
    earlier = check_folder(folder, figures)
    texts = {RESULTS: results.model_dump_json(indent=1), PAGE: page} | figures
    files = {name: text.encode() for name, text in (texts | render_tables(results)).items()}
    _make(folder)
    replace_files(folder, files | {MODEL: model.to_bytes()}, earlier)


def write_diagnostics(found: Diagnostics, folder: Path) -> None:
    """Save the diagnostics that a blinded study has `found` in `folder`."""
    write_beside(found, DIAGNOSTICS, {DIAGNOSTICS_PAGE: render_diagnostics(found)}, folder)


def read_diagnostics(folder: Path) -> Diagnostics | None:
    """Those that `write_diagnostics` saved in `folder`, if any."""
    return _read_beside(Diagnostics, DIAGNOSTICS, folder)


def write_beside(entry: Entry, name: str, others: dict[str, str], folder: Path) -> None:
    """Save an `entry` that is not the results as `name`, and the texts of `others`, in `folder`.

    Files of those names are replaced only if an earlier entry of that kind is among them.
    """
    finish_replacing(folder)
    texts = {name: entry.model_dump_json(indent=1)} | others
    present = [each for each in texts if (folder / each).exists()]
    if present and _read_beside(type(entry), name, folder) is None:
        raise InputError(
            f"{folder} already has {listed(present)}, which this would replace, and which no "
            "earlier run wrote. Choose another folder, or move them."
        )
    _make(folder)
    replace_files(folder, {each: text.encode() for each, text in texts.items()}, present)


def _read_beside(kind: type[EntryT], name: str, folder: Path) -> EntryT | None:
    """The entry of this `kind` that `write_beside` saved in `folder` as `name`, if there is one."""
    try:
        return kind.model_validate_json(current_file(folder, name).read_bytes())
    except (OSError, ValidationError):
        return None


def _is_figure(file: Path) -> bool:
    start = signature(file.name).encode(errors="replace")
    try:
        with file.open("rb") as opened:
            return opened.read(len(start)) == start
    except OSError:
        return False


def _make(folder: Path) -> None:
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{folder} is a file, or lies inside one. Give a folder.") from None


def read_folder(folder: Path) -> tuple[Results, Model]:
    """The results and the model that `write_folder` saved in `folder`."""
    results_file, model_file = current_file(folder, RESULTS), current_file(folder, MODEL)
    results, model = _read_results(results_file), Model.read(model_file)
    if model.study.plan_hash != results.study.plan_hash:
        raise InputError(f"{results_file} and {model_file} are from different studies. {_MEND}")
    return results, model


def _read_results(path: Path) -> Results:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
        if (version := _ResultsVersion.model_validate_json(text).format) != FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads format {FORMAT}. "
                "Upgrade causalrff."
            )
        return Results.model_validate_json(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {_MEND}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        cause = printable(": ".join([*map(str, fault["loc"]), fault["msg"]]))
        raise InputError(f"{path} is not a study's results ({cause}). {_MEND}") from None
