"""What has no single right reading gets a message with the column, count, lines and mend."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from causalrff.common.data import read_cohort
from causalrff.common.errors import InputError
from causalrff.common.study import limits
from tests.common.data.clinic import CLEAN, HEADER, read, refusal, study, write, write_workbook

ROWS = [line.split(",") for line in CLEAN.splitlines()]


@pytest.mark.parametrize(
    ("row", "phrases"),
    [
        ("Y,1,70,<5,1,3", ['"dose": not a number', '"<5"', "number alone"]),
        ("Y,1,70,12 mg,1,3", ['"dose": not a number', '"12 mg"']),
        ("Y,1,70,10³,1,3", ['"dose": not a number']),
        ("Y,1,70,1.2.3,1,3", ['"dose": not a number']),
        ('Y,1,70,"1,234",1,3', ['"dose": an ambiguous number', '"1,234"', "decimal ="]),
        ("Y,1,70,-inf,1,3", ['"dose": infinity']),
        ("Y,1,70,1e300,1,3", ['"dose": infinity, or a number beyond']),
        ("Y,1,999,1,1,3", ['"age": a value outside', "min 0, max 110", "missing = [999]"]),
        ("Y,1,70,1,1,Day unti", ['"ward": an undeclared level', 'nearest: "Day unit"']),
        ("Y,1,70,1,2,3", ['"smoker": an undeclared level']),
        ("Both,1,70,1,1,3", ['"drug": a third treatment value', "[eligibility]"]),
        ("Y,2,70,1,1,3", ['"died": a third outcome value']),
        ("Y,1,70,1,1", ["ragged", "header's 6", "5 cells"]),
        ("Y,1,70,1,0,1,", ["ragged", "7 cells"]),
    ],
)
def test_a_faulty_row(tmp_path, row, phrases):
    message = refusal(tmp_path, f"Title\n{CLEAN}\n{row}\n{row}\n")
    for phrase in ["data.csv has 1 fault:", "in 2 rows", "line 7: ", "line 8: ", *phrases]:
        assert phrase in message


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "is empty"),
        ("\ufeff\r\n,,\r\n", "is empty"),
        (HEADER, "empty below the header"),
        (CLEAN.removeprefix(HEADER), "none of the study's columns"),
        (CLEAN.replace("smoker", "smoking"), '"smoker" is missing. Did you mean "smoking"?'),
        (CLEAN.replace("dose", "Age"), '"age" is duplicated in the header, as columns 3 and 4'),
        (CLEAN.replace("Day", '"Day') + 'Y,1,1,1,1,"3"\n', 'line 3: a quote (") opens'),
        (HEADER.replace(",", ";") + "Y;1;7;1.200;1;3\nY;1;7;850;1;3\n", "ambiguous"),
        (HEADER.replace(",", "\t") + "Y\t1\t7,5\t1.200\t1\t3\n", "ambiguous"),
        (HEADER.replace(",", "\t") + "Y\t1\t7\t1.200\t1\t3\nY\t1\t7\t850\t1\t3\n", "ambiguous"),
        (CLEAN.replace("0.5", "1.234").replace("12.25", "1.234.567"), "ambiguous"),
        (CLEAN.replace("drug", "décès").replace("e", "3").encode("cp1252"), "is not Unicode"),
        (bytes(range(256)) * 4, "is not text"),
        (b"PAR1\x15 and no more", "damaged Parquet"),
        (b"PK\x03\x04 and no more", "cannot be read as a workbook"),
    ],
)
def test_a_faulty_file(tmp_path, content, phrase):
    assert phrase in refusal(tmp_path, content)


def test_all_faults_come_at_once_with_only_the_first_lines(tmp_path):
    text = HEADER.replace("smoker", "smokes") + "X,1,200,<5,1,ICU\n" * 50 + "Y,1\n"
    message = refusal(tmp_path, text)
    assert "has 6 faults" in message
    assert message.count("in 50 rows") == 4
    assert "line 6:" in message and "line 7:" not in message


def test_cells_cannot_command_the_terminal(tmp_path):
    message = refusal(tmp_path, CLEAN + "Y,1,70,1,1,\x1b[2J\n")
    assert "\x1b" not in message and r"\x1b[2J" in message


def test_workbooks_and_frames_name_their_own_rows(tmp_path):
    bad = ["Y", 1, 70, "high", 1, 3]
    path = write_workbook(tmp_path / "data.xlsx", notes=[["x"]], patients=[[], [], *ROWS, bad])
    with pytest.raises(InputError, match=r'(?s)sheet "patients".*row 7: "high"'):
        read_cohort(path, study())
    with pytest.raises(InputError, match='row 4: "high"'):
        read_cohort(pd.DataFrame([*ROWS[1:], bad], columns=ROWS[0]), study())


def test_a_workbooks_failed_cells_are_not_missing_values(tmp_path):
    rows = [["Y", 1, "#N/A", dose, 1, 3] for dose in ("#DIV/0!", "=1+1", date(2024, 5, 1))]
    with pytest.raises(InputError) as caught:
        read_cohort(write_workbook(tmp_path / "data.xlsx", patients=[ROWS[0], *rows]), study())
    for phrase in ("2 faults", 'row 2: "#DIV/0!"', 'row 3: "=(never', 'row 4: "2024-05-01'):
        assert phrase in str(caught.value)


def test_a_frames_column_of_another_type_is_named():
    frame = pl.DataFrame(
        [["Y", 1, date(2024, 5, 1), timedelta(1), b"\xff", [3]]], ROWS[0], orient="row"
    )
    with pytest.raises(InputError, match="4 faults"):
        read_cohort(frame, study())


def test_an_encoding_that_the_file_does_not_have(tmp_path):
    assert "data.csv is not utf-16 text" in refusal(tmp_path, CLEAN, 'encoding = "utf-16"')


def test_two_likely_sheets_need_a_choice(tmp_path):
    path = write_workbook(tmp_path / "data.xlsx", old=ROWS, new=ROWS[:2])
    with pytest.raises(InputError, match='"old", "new" all have'):
        read_cohort(path, study())
    assert len(read_cohort(path, study(), write(tmp_path, 'sheet = "New"', "m.toml")).outcome) == 1


@pytest.mark.parametrize(
    ("source", "phrase"),
    [("absent.csv", "cannot be read"), (".", "is not a file"), (np.ones((2, 2)), "no named")],
)
def test_what_is_not_a_table(source, phrase):
    with pytest.raises(InputError, match=phrase):
        read_cohort(source, study())


@pytest.mark.parametrize(
    ("limit", "size"),
    [
        ("MAX_FILE_BYTES", 50),
        ("MAX_FILE_ROWS", 2),
        ("MAX_FILE_COLUMNS", 5),
        ("MAX_LINE_LENGTH", 20),
    ],
)
def test_a_file_past_a_limit(tmp_path, monkeypatch, limit, size):
    monkeypatch.setattr(limits, limit, size)
    assert "limit" in refusal(tmp_path, CLEAN)


def test_privacy_clips_what_would_be_refused(tmp_path):
    covariates = {"age": {"type": "continuous", "min": 18, "max": 90}}
    private = {"covariates": covariates, "privacy": {"epsilon": 1, "delta": 1e-6}}
    text = "drug,died,age\nY,1,5\nY,1,99\nY,1,\nY,1,150\n"
    cohort = read(tmp_path, text, **private)
    np.testing.assert_array_equal(cohort.covariates[:, 0], [18, 90, np.nan, 90])
    assert read(tmp_path, text, **private, eligibility={"age": {"max": 100}}).excluded[0] == 2
    assert "not a number" in refusal(tmp_path, text + "Y,1,old\n", **private)
