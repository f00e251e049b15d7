"""A small study, and ways to write its tables as hospitals do."""

import csv
import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from openpyxl import Workbook

from causalrff.common.data import read_cohort
from causalrff.common.errors import InputError
from causalrff.common.study.plan import Study

EXAMPLES = Path(__file__).parents[3] / "examples"
TUTORIAL = EXAMPLES / "tutorial"
PLAN = {
    "name": "clinic",
    "confounding": "measured",
    "treatment": {"column": "drug", "treated": "Y", "control": "N"},
    "outcome": {"column": "died", "type": "binary"},
    "covariates": {
        "age": {"type": "continuous", "min": 0, "max": 110},
        "dose": {"type": "continuous"},
        "smoker": {"type": "binary"},
        "ward": {"type": "categorical", "levels": ["Médecine générale", "Day unit", "3"]},
    },
}
HEADER = "drug,died,age,dose,smoker,ward\n"
CLEAN = HEADER + "Y,1,70,0.5,1,Médecine générale\nN,0,55,12.25,0,Day unit\nN,1,,3,,3\n"
COVARIATES = [[70, 0.5, 1, 0], [55, 12.25, 0, 1], [np.nan, 3, np.nan, 2]]


def study(**changes):
    return Study.model_validate(PLAN | changes)


def write(folder, content, name="data.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def write_workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def as_text(rows, separator=",", newline="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting).writerows(rows)
    return text.getvalue()


def read(folder, content, mapping=None, **changes):
    mapping = mapping and write(folder, mapping, "mapping.toml")
    return read_cohort(write(folder, content), study(**changes), mapping)


def refusal(folder, content, mapping=None, **changes):
    with pytest.raises(InputError) as caught:
        read(folder, content, mapping, **changes)
    return str(caught.value)


def assert_same(first, second):
    assert first.excluded == second.excluded
    for name in ("covariates", "treatment", "outcome"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), strict=True)


def public_data(name):
    if not (folder := os.environ.get("CAUSALRFF_DATA")):
        pytest.skip("CAUSALRFF_DATA does not name the folder of public data")
    return Path(folder) / name


def command(*arguments):
    """Run `causalrff` in this process, and return its exit status."""
    from causalrff.cli import main

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["causalrff", *map(str, arguments)])
        main()
    return stop.value.code or 0
