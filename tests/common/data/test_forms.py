"""A file as people really save it gives exactly the clean file's cohort."""

import csv
import subprocess
import sys
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causalrff import InputError
from causalrff.common.data import delimited, frames, read_cohort, read_covariates
from causalrff.common.data.opening import open_table
from causalrff.common.study.cohort import Cohort
from tests.common.data import clinic
from tests.common.data.clinic import (
    CLEAN,
    COVARIATES,
    HEADER,
    as_text,
    assert_same,
    read,
    study,
    write,
)

WARDS = study().covariates["ward"].levels
PATIENTS = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 0, 1, None]),
        st.sampled_from([0, 1, 0, 1, None]),
        st.none() | st.integers(0, 110),
        st.none() | st.floats(-1e6, 1e6).map(lambda x: float(f"{x:.15g}") + 0.0),
        st.sampled_from([0, 1, None]),
        st.sampled_from([0, 1, 2, None]),
    ),
    max_size=8,
).map(lambda rows: [(1, 1, 70, 0.5, 1, 0), *rows])  # 0.5 shows which mark is the decimal one
TRUTHS = [("0", "1"), ("N", "Y"), ("FALSE", "TRUE"), ("no", "yes"), ("0.0", "1.0")]
SPELLINGS = [str, str.upper, str.lower, " {} ".format, "{}\N{NO-BREAK SPACE}".format]


def expected(patients):
    table = np.array(patients, dtype=float)
    no_treatment = np.isnan(table[:, 0])
    kept = table[~no_treatment]
    return Cohort(kept[:, 2:], kept[:, 0], kept[:, 1], (no_treatment.sum(),))


def hospital_rows(draw, patients, mark, stored_numbers=False):
    def choose(options):
        return draw(st.sampled_from(options))

    def number(value):
        return value if stored_numbers else choose(["{}", " {}"]).format(value).replace(".", mark)

    truths = [text.replace(".", mark) for text in choose(TRUTHS)]
    writers = [truths.__getitem__] * 2 + [lambda age: number(choose([int, float])(age)), number]
    writers += [truths.__getitem__, lambda ward: choose(SPELLINGS)(WARDS[ward])]
    gap, note = choose(["", "NA", "N/A", "NULL", ".", "n/a"]), choose(["x", 'a, "b";\nc'])
    rows = [[choose(SPELLINGS)(name) for name in HEADER.strip().split(",")] + ["note", ""]]
    for patient in patients:
        cells = [gap if v is None else w(v) for w, v in zip(writers, patient, strict=True)]
        rows.append([*cells, note, ""])
    order = draw(st.permutations(range(8)))
    rows = [[row[at] for at in order] for row in rows]
    rows.insert(draw(st.integers(1, len(rows))), choose([[], [""] * 8, [" "]]))
    return choose([[], [["Stroke unit, export"], []], [["ward", "all"], ["By", "x"]]]) + rows


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(PATIENTS, st.data())
def test_a_table_survives_any_mixture_of_text_forms(tmp_path_factory, patients, data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    rows = hospital_rows(data.draw, patients, choose(".", ","))
    quoting = choose(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    text = as_text(rows, choose(",", ";", "\t"), quoting=quoting)
    text = text.replace("\n", choose("\n", "\r\n", "\r"))
    encoding = choose("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1250")
    path = write(tmp_path_factory.getbasetemp(), text, "forms.csv", encoding)
    assert_same(read_cohort(path, study()), expected(patients))


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(PATIENTS, st.booleans(), st.data())
def test_a_table_survives_any_workbook(tmp_path_factory, patients, stored_numbers, data):
    rows = hospital_rows(data.draw, patients, ",", stored_numbers)
    path = tmp_path_factory.getbasetemp() / "forms.xlsx"
    clinic.write_workbook(path, cover=[["Read me"]], blank=[], patients=rows)
    assert_same(read_cohort(path, study()), expected(patients))


def test_the_clean_file_is_encoded_as_documented(tmp_path):
    cohort = read(tmp_path, CLEAN)
    np.testing.assert_array_equal(cohort.covariates, COVARIATES)
    assert (list(cohort.treatment), list(cohort.outcome)) == ([1, 0, 0], [1, 0, 1])


@pytest.mark.parametrize(
    "text",
    [
        unicodedata.normalize("NFD", CLEAN),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", ").rstrip("\n"),
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        CLEAN.replace("\n", ",,\n", 1),
        CLEAN.replace("70", "７０").replace("12.25", "1.225E+01"),
        CLEAN.replace("Day unit", '"Day  unit" ') + "\x1a",
    ],
)
def test_rarer_forms(tmp_path, text):
    assert_same(read(tmp_path, text), read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("encoding", "level"),
    [
        ("cp1250", "Płeć żeńska"),
        ("cp1251", "Москва"),
        ("cp1252", "São João"),
        ("cp1252", "Zürich"),
        ("cp1253", "Αθήνα"),
        ("cp1254", "Kadıköy"),
        ("cp1257", "Rīgā, Liepājā"),
        ("cp932", "東京"),
        ("gb18030", "北京"),
        ("cp949", "서울"),
    ],
)
def test_a_code_page_is_read_however_late_its_first_accent_comes(tmp_path, encoding, level):
    text = "drug,died,city\n" + "Y,1,other\n" * 8000 + as_text([["N", 0, level]])
    covariates = {"city": {"type": "categorical", "levels": ["other", level]}}
    mapping = None if encoding == "cp1252" else f'encoding = "{encoding}"'
    if mapping:
        with pytest.raises(InputError, match="encoding"):
            read(tmp_path, text.encode(encoding), covariates=covariates)
    cohort = read(tmp_path, text.encode(encoding), mapping, covariates=covariates)
    assert (cohort.covariates.sum(), cohort.covariates[-1, 0]) == (1, 1)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Età", "Sesso", "Pressione", "Fumatore"]),
        ("cp1252", ["Âge", "Décès", "Durée"]),
        ("cp1252", ["Año", "Presión"]),
        ("cp1252", ["Køn", "Højde", "Vægt"]),
        ("cp1252", ["Genève", "µg", "à jeun"]),
    ],
)
def test_a_headers_accents_are_not_drowned_by_plain_rows(tmp_path, encoding, names):
    rows = [[f"H-{n:06}", "Placebo", "No", *[n] * len(names)] for n in range(300)]
    path = write(tmp_path, as_text([["MRN", "drug", "died", *names], *rows]), encoding=encoding)
    assert list(open_table(path, ["drug", "died"]).header[3:]) == names


def test_the_tutorials_italian_export_needs_no_mapping_for_its_accents():
    assert "Età" in open_table(clinic.TUTORIAL / "south.csv", []).header


def test_a_word_processors_punctuation_matches_the_plain_kind(tmp_path):
    covariates = {"group": {"type": "categorical", "levels": ["Crohn's", "18–30"]}}
    cohort = read(tmp_path, "drug,died,group\nY,1,Crohn’s\nN,0,18-30\n", covariates=covariates)
    np.testing.assert_array_equal(cohort.covariates, [[0], [1]])


def test_a_declared_level_is_never_missing(tmp_path):
    covariates = {"region": {"type": "categorical", "levels": ["EU", "NA"]}}
    cohort = read(tmp_path, "drug,died,region\nY,1,NA\nN,0,NULL\n", covariates=covariates)
    np.testing.assert_array_equal(cohort.covariates, [[1], [np.nan]])


@pytest.mark.parametrize(
    ("cells", "mapping", "numbers"),
    [
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["1.234", "2.345"], None, [1.234, 2.345]),
        (["1,234", "850"], 'decimal = ","', [1.234, 850]),
        (["1,234", "1.234"], '[dose]\ndecimal = "."', [1234, 1.234]),
        (["1.234", "1,234"], 'decimal = ","', [1234, 1.234]),
        (["1.234,5", "1,234.5", "1 234,5", "1’234.5"], None, [1234.5] * 4),
        (["1,234,567", "−2", "+3"], None, [1234567, -2, 3]),
    ],
)
def test_decimal_and_thousands_marks(tmp_path, cells, mapping, numbers):
    text = HEADER.replace(",", ";") + "".join(f"Y;1;70;{cell};1;3\n" for cell in cells)
    assert list(read(tmp_path, text, mapping).covariates[:, 1]) == numbers


def test_a_number_stored_in_a_workbook_is_never_a_thousand(tmp_path):
    rows = [HEADER.strip().split(","), *(["Y", True, 70, x, 1, 3] for x in (1.234, "1.234", 1e-12))]
    path = clinic.write_workbook(tmp_path / "data.xlsx", patients=rows)
    cohort = read_cohort(path, study(), write(tmp_path, 'decimal = ","', "mapping.toml"))
    assert list(cohort.covariates[:, 1]) == [1.234, 1234, 1e-12]


def test_numbers_are_the_same_floats_by_every_route(tmp_path):
    doses = np.random.default_rng(0).lognormal(0, 5, 300)
    frame = pl.DataFrame({"dose": doses}).with_columns(
        drug=pl.lit("Y"), died=1, age=70, smoker=True, ward=3
    )
    frame.write_csv(tmp_path / "point.csv")
    frame.write_csv(tmp_path / "comma.csv", separator=";", decimal_comma=True)
    frame.write_parquet(tmp_path / "odd [name]*.parquet")
    sources = [
        *tmp_path.iterdir(),
        frame,
        frame.lazy(),
        pd.DataFrame(frame.to_dict(as_series=False)),
    ]
    for source in sources:
        np.testing.assert_array_equal(read_cohort(source, study()).covariates[:, 1], doses)


def test_frames_of_any_column_types(tmp_path):
    polars_frame = pl.DataFrame(
        {
            "drug": [True, False, False, None],
            "died": pl.Series([1, 0, 1, None], dtype=pl.UInt8),
            "age": pl.Series([70, 55, np.nan, None], dtype=pl.Float32),
            "dose": [Decimal("0.50"), Decimal("12.25"), Decimal(3), None],
            "smoker": [1.0, 0.0, np.nan, None],
            "ward": pl.Series([*WARDS, None], dtype=pl.Categorical),
            "visits": [[1], [2], [], None],
        }
    )
    pandas_frame = pd.DataFrame(
        {
            "Drug": pd.array([True, False, False], dtype="boolean"),
            "died": [True, False, True],
            "age": pd.array([70, 55, None], dtype="Int64"),
            "dose": pd.Series([0.5, "12.25", 3], dtype=object),
            "smoker": ["yes", "no", None],
            "ward": pd.Categorical(WARDS),
        }
    ).set_index("Drug")
    for frame in (polars_frame, pandas_frame):
        assert_same(read_cohort(frame, study()), read(tmp_path, CLEAN))


def test_covariates_alone_keep_every_row_of_a_frame():
    frame = pl.DataFrame({"age": [1, None], "dose": None, "smoker": None, "ward": ["3", None]})
    found = read_covariates(frame, study(eligibility={"age": {"min": 18}}, id="patient"))
    np.testing.assert_array_equal(found, [[1, np.nan, np.nan, 2], [np.nan] * 4])


def test_batches_change_neither_the_rows_nor_their_lines(tmp_path, monkeypatch):
    rows = [["Y", 1, age, age / 8, 1, "3", "a\nb" * (age % 3 == 0)] for age in range(20)]
    text = as_text([[*HEADER.strip().split(","), "note"], *rows])
    whole = read(tmp_path, text)
    monkeypatch.setattr(delimited, "_BLOCK", 30)
    monkeypatch.setattr(frames, "BATCH_CELLS", 20)
    assert_same(read(tmp_path, text), whole)
    assert_same(read_cohort(pl.read_csv(text.encode()), study()), whole)
    line = text.count("\n") + 1
    assert f'line {line}: "x"' in clinic.refusal(tmp_path, text + "Y,1,x,1,1,3,\n")


def test_importing_the_package_does_not_import_polars():
    code = "import sys, causalrff.common.data.spreadsheet; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
