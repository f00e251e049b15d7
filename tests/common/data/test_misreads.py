"""Ordinary files that are easily misread, or refused for no good reason."""

import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from openpyxl import Workbook

from causalrff.common.data import read_cohort
from causalrff.common.data.draft import draft_study
from causalrff.common.data.opening import open_table
from causalrff.common.data.reader import Reader
from causalrff.common.data.writing import write_beside
from causalrff.common.errors import InputError
from causalrff.common.study import limits
from causalrff.common.study.plan import read_study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import (
    CLEAN,
    HEADER,
    TUTORIAL,
    as_text,
    assert_same,
    command,
    read,
    refusal,
    study,
    write,
    write_workbook,
)

FILES = Path(__file__).parent / "files"  # written by pyarrow, in types that polars cannot write
ROWS = [line.split(",") for line in CLEAN.splitlines()]
AGE = {"age": {"type": "continuous"}}
LONG = 9_007_199_254_740_992_001  # a float cannot tell it from the next


def patients(name, cells, separator=","):
    rows = [["Y", 1, 50 + n, cell] for n, cell in enumerate(cells)]
    return as_text([["drug", "died", "age", name], *rows], separator)


@pytest.mark.parametrize(
    ("level", "cells", "kept"),
    [
        ("0389", ["0389", "389", "389.0", "00389"], [50]),
        ("389", ["0389", "389", "389.0"], [51, 52]),
        (str(LONG), [LONG, LONG + 1], [50]),
        ("F", ["F", "0", "no", "M"], [50]),
    ],
)
def test_a_code_admits_no_other(tmp_path, level, cells, kept):
    plan = {"covariates": AGE, "eligibility": {"code": {"levels": [level]}}}
    assert read(tmp_path, patients("code", cells), **plan).covariates[:, 0].tolist() == kept


def test_a_draft_and_a_site_column_keep_leading_zeros(tmp_path):
    codes = ["0389", "389", "0380", "4280", "4281", "486", "5849", "599"]
    rows = [[n % 2, n // 2 % 2, codes[n % 8]] for n in range(24)]
    path = write(tmp_path, as_text([["drug", "died", "icd"], *rows]))
    plan = read_study(write(tmp_path, draft_study(path, "drug", "died"), "study.toml"))
    assert sorted(plan.covariates["icd"].levels) == sorted(codes)
    assert sorted(Sources.of_column(path, "icd").names) == sorted(codes)


@pytest.mark.parametrize("scale", [0, 10])
def test_long_ids_stay_distinct(tmp_path, scale):
    ids = [Decimal(LONG + n) for n in range(3)]
    frame = pl.read_csv(CLEAN.encode()).with_columns(
        mrn=pl.Series(ids, dtype=pl.Decimal(38, scale))
    )
    frame.write_parquet(tmp_path / "data.parquet")
    for source in (tmp_path / "data.parquet", pd.DataFrame(frame.to_dict(as_series=False))):
        assert len(read_cohort(source, study(id="mrn")).outcome) == 3
        assert read_cohort(source, study(cluster="mrn")).cluster.tolist() == [0, 1, 2]
        assert Sources.of_column(source, "mrn").names == tuple(map(str, ids))


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "frame"])
@pytest.mark.parametrize(("cell", "age"), [("1.209", "70"), ("1.209", "70.5"), ("1,209", "70,5")])
def test_a_thousand_beside_a_whole_number_is_ambiguous(tmp_path, kind, cell, age):
    rows = [["Y", "1", age, dose, "1", "3"] for dose in (cell, "973")]
    source = frame = pl.DataFrame(rows, ROWS[0], orient="row")
    if kind == "xlsx":
        source = write_workbook(tmp_path / "data.xlsx", patients=[ROWS[0], *rows])
    elif kind != "frame":
        getattr(frame, f"write_{kind}")(source := tmp_path / "data")
    with pytest.raises(InputError, match='"dose": an ambiguous number'):
        read_cohort(source, study())
    other = {".": ",", ",": "."}[cell[1]]
    mapping = write(tmp_path, f'[dose]\ndecimal = "{other}"', "mapping.toml")
    assert read_cohort(source, study(), mapping).covariates[:, 1].tolist() == [1209, 973]


def test_a_stored_decimal_is_never_a_thousand(tmp_path):
    frame = pl.read_csv(CLEAN.encode()).with_columns(dose=pl.Series(["1.209", "973", "10"]))
    frame = frame.with_columns(pl.col("dose").cast(pl.Decimal(9, 3)))
    for mapping in (None, write(tmp_path, 'decimal = ","', "mapping.toml")):
        assert read_cohort(frame, study(), mapping).covariates[:, 1].tolist() == [1.209, 973, 10]


def quoted_like_r(separator, header_start):
    lines = [header_start + separator.join(f'"{name}"' for name in ROWS[0])]
    for n, row in enumerate(ROWS[1:], 1):
        cells = [f'"{c}"' if c[:1].isalpha() else c or "NA" for c in row]
        lines.append(separator.join([f'"{n}"', *cells]))
    return "\n".join(lines) + "\n"


QUESTIONS = ["Given the drug?", "Died?", "Age in years", "Dose", "Do you smoke?", "Which ward?"]
FORMS = {
    "write.csv": quoted_like_r(",", '"",'),
    "write.table": quoted_like_r(" ", ""),
    "write.table with tabs": quoted_like_r("\t", "").replace('"', ""),
    "questions": as_text([ROWS[0], QUESTIONS, *ROWS[1:]]),
    "Qualtrics": as_text(
        [ROWS[0], QUESTIONS, [f'{{"ImportId":"{n}"}}' for n in ROWS[0]], *ROWS[1:]]
    ),
    "units": as_text([ROWS[0], ["", "", "years", "mg", "", ""], *ROWS[1:]]),
    "REDCap": CLEAN.replace(",1,Méd", ",Checked,Méd").replace(",0,Day", ",Unchecked,Day"),
    "PostgreSQL": CLEAN.replace("Y,1", "t,t").replace("N,0", "f,f").replace(",,", ",\\N,"),
    "a long note": as_text([[*row, "a, b" * 50_000] for row in ROWS]),
    "inches": "".join(f"{','.join(row)},5'11\"\n" for row in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_other_programs_write_them(tmp_path, form):
    assert_same(read(tmp_path, FORMS[form]), read(tmp_path, CLEAN))


def test_a_second_header_is_passed_over_in_a_sheet_too_and_the_steward_is_told(tmp_path):
    path = write_workbook(tmp_path / "data.xlsx", patients=[ROWS[0], QUESTIONS, *ROWS[1:]])
    reader = Reader.for_cohort(path, study(), None)
    assert_same(reader.cohort(), read(tmp_path, CLEAN))
    assert reader.table.notes() == ["Row 2 was read as part of the header, and not as a patient."]


@pytest.mark.parametrize("second", [",,mg\n", "Which drug?,Died?,Dose?\n{QID1},{QID2},{QID3}\n"])
def test_a_second_header_above_a_single_column_of_numbers(tmp_path, second):
    rows = "".join(f"{'YN'[n % 2]},{'yes' if n % 3 else 'no'},{n}\n" for n in range(20))
    plan = {"covariates": {"dose": {"type": "continuous"}}}
    cohort = read(tmp_path, "drug,died,dose\n" + second + rows, **plan)
    assert (cohort.covariates[:, 0].tolist(), sum(cohort.excluded)) == (list(range(20)), 0)
    assert 'line 2: "<5"' in refusal(tmp_path, "drug,died,dose\nY,no,<5\n" + rows, **plan)


def test_a_date_beyond_the_calendar_stops_no_draft_and_no_prediction(tmp_path):
    days = pl.Series([0, 2**31 - 1]).cast(pl.Date)
    times = pl.Series([0, 2**63 - 1]).cast(pl.Datetime("us", "UTC"))
    frame = pl.DataFrame({"drug": ["Y", "N"], "died": [1, 0], "day": days, "at": times})
    frame.write_parquet(path := tmp_path / "data.parquet")
    assert "\nday = " in draft_study(path, "drug", "died")
    write_beside(open_table(path, ["drug"]), {}, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["day"].to_list() == ["1970-01-01", "infinity"]


def test_a_first_patient_is_never_taken_for_a_header(tmp_path):
    text = HEADER + "Y,,unknown,unknown,,\n" + CLEAN.removeprefix(HEADER)
    assert 'line 2: "unknown"' in refusal(tmp_path, text)


def test_a_flag_that_is_ticked_or_blank_is_drafted_and_can_be_mapped(tmp_path):
    rows = [[n % 2, n // 2 % 2, ["Yes", "", ""][n % 3], ["", "x"][n < 9], "UK"] for n in range(24)]
    path = write(tmp_path, as_text([["drug", "died", "diabetes", "frail", "nation"], *rows]))
    draft = draft_study(path, "drug", "died")
    assert draft.count("# CHECK: only ticked or blank") == 2
    plan = read_study(write(tmp_path, draft, "study.toml"))
    assert list(plan.covariates) == ["diabetes", "frail"]
    mends = '[diabetes]\nvalues = { "" = "no" }\n[frail]\nvalues = { "" = "no" }'
    assert all(mend in draft for mend in mends.splitlines()[1::2])
    cohort = read_cohort(path, plan, write(tmp_path, mends, "mapping.toml"))
    assert cohort.covariates.tolist() == [[n % 3 == 0, n < 9] for n in range(24)]


@pytest.mark.parametrize("word", ["café", "caffè", "año", "Größe", "5 µg", "naïve"])
def test_one_western_accent_survives(tmp_path, word):
    path = write(tmp_path, patients("note", ["", word, ""]), encoding="cp1252")
    write_beside(open_table(path, ["age"]), {}, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["note"][1] == word


def test_a_code_page_that_cannot_be_told_is_refused_until_the_mapping_names_it(tmp_path):
    plan = {"covariates": {"city": {"type": "categorical", "levels": ["other", "Łódź"]}}}
    content = patients("city", ["other", "Łódź"]).encode("cp1250")
    assert "name its encoding" in refusal(tmp_path, content, **plan)
    assert read(tmp_path, content, 'encoding = "cp1250"', **plan).covariates.tolist() == [[0], [1]]


@pytest.mark.parametrize("name", ["offset.parquet", "wide-decimal.parquet"])
def test_an_unused_column_never_stops_a_read(name):
    cohort = read_cohort(FILES / name, study(covariates=AGE))
    assert (cohort.covariates.tolist(), cohort.excluded) == ([[70], [55]], (0,))


def test_times_at_an_offset_are_copied_beside_predictions(tmp_path):
    for name in ("out.parquet", "out.csv"):
        write_beside(open_table(FILES / "offset.parquet", []), {"n": np.ones(3)}, tmp_path / name)
    assert "1970-01-01 00:00:03.600+00:00" in (tmp_path / "out.csv").read_text()


def with_dose_cell(folder, cell, calculation=b""):
    """A workbook whose first dose is the XML `cell`, and whose calcPr has `calculation`."""
    rows = [ROWS[0], ["Y", 1, 70, 12345, 1, 3]]
    with (
        zipfile.ZipFile(write_workbook(folder / "saved.xlsx", patients=rows)) as saved,
        zipfile.ZipFile(folder / "data.xlsx", "w") as copy,
    ):
        for name in saved.namelist():
            part = saved.read(name).replace(b'<c r="D2" t="n"><v>12345</v></c>', cell)
            copy.writestr(name, part.replace(b'fullCalcOnLoad="1"', calculation))
    return folder / "data.xlsx"


@pytest.mark.parametrize(
    ("cell", "calculation"),
    [
        (b'<c r="D2"><f>C2-24</f><v>0</v></c>', b'fullCalcOnLoad="1"'),
        (b'<c r="D2" t="str"><f>C2-24</f><v></v></c>', b'fullCalcOnLoad="true"'),
        (b'<c r="D2"><f>C2-24</f><v>0</v></c>', b'calcCompleted="0"'),
        (b'<c r="D2" t="n"><f>C2-24</f><v>0.0</v></c>', b'fullCalcOnLoad="true"'),
        (b'<c r="D2"><f>C2-24</f><v/></c>', b""),
        (b'<c r="D2" s="0" t="n"><f>C2-24</f></c>', b""),
        (b'<c t="str" r="D2"><f>C2-24</f></c>', b""),
        (b'<c r="D2">\n <f t="shared" si="0"/>\n</c>', b""),
        (b'<c r="D2"><f t="array" ref="D2">C2-24</f><v /></c>', b""),
    ],
)
def test_a_formula_that_was_never_calculated_is_refused(tmp_path, cell, calculation):
    with pytest.raises(
        InputError, match=r"(?s)1 fault.*a formula with no result.*row 2.*recalculate"
    ):
        read_cohort(with_dose_cell(tmp_path, cell, calculation), study())


@pytest.mark.parametrize(
    ("cell", "calculation", "dose"),
    [
        (b'<c r="D2"><f>C2-70</f><v>0</v></c>', b"", 0),
        (b'<c r="D2"><f>C2-24</f><v>46</v></c>', b'fullCalcOnLoad="1"', 46),
        (b'<c r="D2" t="str"><f>IF(C2,"")</f><v></v></c>', b"", np.nan),
    ],
)
def test_a_calculated_formula_is_read(tmp_path, cell, calculation, dose):
    cohort = read_cohort(with_dose_cell(tmp_path, cell, calculation), study())
    np.testing.assert_equal(cohort.covariates[0, 1], dose)


def workbook_with(path, **cells):
    book = Workbook()
    for row in ROWS:
        book.active.append(row)
    for place, cell in cells.items():
        book.active[place] = cell
    book.save(path)
    return path


def test_far_cells_keep_their_rows_numbers_and_count_towards_the_limit(tmp_path, monkeypatch):
    path = workbook_with(tmp_path / "data.xlsx", XFD1="x", C900000="old")
    with pytest.raises(InputError, match='row 900000: "old"'):
        read_cohort(path, study())
    monkeypatch.setattr(limits, "MAX_WORKBOOK_CELLS", 30)
    with pytest.raises(InputError, match="limit for a workbook"):
        read_cohort(path, study())


def test_small_files_stay_cheap(tmp_path):
    stray = workbook_with(tmp_path / "data.xlsx", AB1048576="stray")
    assert_same(read_cohort(stray, study()), read(tmp_path, CLEAN))
    deep = write(tmp_path, "name = 1\n" + "a." * 20_000 + "a = 1", "deep.toml")
    with pytest.raises(InputError, match="line 2: a key has more than 16 dots"):
        read_study(deep)
    code = (
        "import sys; from causalrff.common.data.opening import open_table\n"
        "open_table(sys.argv[1], ['age']); print(open('/proc/self/status').read())"
    )
    status = subprocess.check_output([sys.executable, "-c", code, stray], text=True)
    assert int(status.split("VmHWM:")[1].split()[0]) < 400 * 1024


def test_a_dotted_name_gets_a_hint_to_quote_it(tmp_path):
    text = (TUTORIAL / "study.toml").read_text() + 'V5.PD.avg = { type = "continuous" }\n'
    with pytest.raises(InputError, match=r'toml: covariates\.V5\.PD: .* in quotes: "V5\.PD\.avg"'):
        read_study(write(tmp_path, text, "study.toml"))
    assert 'in quotes: "Use.Tob"' in refusal(tmp_path, CLEAN, '[Use.Tob]\ncolumn = "smoker"')
    assert 'in quotes: "0.5"' in refusal(tmp_path, CLEAN, "[dose]\nvalues = { 0.5 = 1 }")
    assert 'Did you mean "values"' in refusal(tmp_path, CLEAN, "[dose]\nvalue = { a = 1 }")


def test_a_draft_can_be_written_to_a_file_but_over_none(tmp_path, capsys):
    out = tmp_path / "study.toml"
    words = "study", "draft", TUTORIAL / "south.csv", "--treatment", "infermiere"
    assert command(*words, "--outcome", "PAS finale", "--out", out) == 0
    assert "Età" in read_study(out).covariates
    out.write_text("edited")
    assert command(*words, "--outcome", "PAS finale", "--out", out) == 2
    assert out.read_text() == "edited" and "would be lost" in capsys.readouterr().err


def test_a_failed_write_of_predictions_leaves_the_old_file(tmp_path, model_file):
    (tmp_path / "effects.parquet").write_text("earlier")
    words = [model_file, TUTORIAL / "north.csv", "--site", "north", "--out", "effects.parquet"]
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "-", sys.executable, "-B", "-m", "causalrff"]
    done = subprocess.run(
        [*limited, "predict", *words], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.stderr == "error: effects.parquet cannot be written: File too large.\n"
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("effects.parquet", "earlier")
    ]
