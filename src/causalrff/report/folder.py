"""The result folder: results.json, model.npz, report.html and the tables."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from causalrff.common.errors import InputError
from causalrff.common.names import listed, printable
from causalrff.common.results import FORMAT, Results
from causalrff.common.results.model import Model
from causalrff.report.page import render_page
from causalrff.report.tables import TABLES, render_tables

RESULTS, MODEL, PAGE = "results.json", "model.npz", "report.html"


class _Version(BaseModel):
    format: int


def check_folder(folder: Path) -> None:
    """Earlier results may be replaced, but not somebody's data that has a table's name."""
    taken = [name for name in TABLES if (folder / name).exists()]
    if taken and not (folder / RESULTS).exists():
        raise InputError(
            f"{folder} already has {listed(taken)}, which the results would replace. "
            "Choose another folder."
        )


def write_folder(results: Results, model: Model, folder: Path) -> None:
    check_folder(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{folder} is a file, or lies inside one. Give a folder.") from None
    # These two go first, since all the rest can be made from them.
    (folder / RESULTS).write_text(results.model_dump_json(indent=1), "utf-8")
    (folder / MODEL).write_bytes(model.to_bytes())
    (folder / PAGE).write_text(render_page(results), "utf-8")
    tables = render_tables(results)
    for name in TABLES:
        if name in tables:
            (folder / name).write_text(tables[name], "utf-8", newline="")
        else:
            (folder / name).unlink(missing_ok=True)


def read_folder(folder: Path) -> tuple[Results, Model]:
    path, mend = folder / RESULTS, "Give the folder that a study's results were saved in."
    try:
        text = path.read_text("utf-8-sig", errors="replace")
        if (version := _Version.model_validate_json(text).format) != FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads format {FORMAT}. "
                "Upgrade causalrff."
            )
        results = Results.model_validate_json(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {mend}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        cause = printable(": ".join([*map(str, fault["loc"]), fault["msg"]]))
        raise InputError(f"{path} is not a study's results ({cause}). {mend}") from None
    model = Model.read(folder / MODEL)
    if model.study.plan_hash != results.study.plan_hash:
        raise InputError(f"{path} and {folder / MODEL} are from different studies. {mend}")
    return results, model
