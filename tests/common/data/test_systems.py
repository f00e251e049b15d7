"""The same rows from a hospital's database, SAS, SPSS, Stata, an old workbook or a gzipped file."""

import gzip
import struct
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import sqlalchemy
import xlwt

import causalrff
from causalrff.common.data import read_cohort, read_query
from causalrff.common.data.draft import draft_study
from causalrff.common.errors import InputError
from causalrff.common.study import limits
from causalrff.common.study.plan import read_study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import (
    CLEAN,
    EXAMPLES,
    TUTORIAL,
    assert_same,
    command,
    read,
    study,
    write,
)

PLAN = TUTORIAL / "study.toml"
NORTH = pl.read_csv(TUTORIAL / "north.csv", null_values="NA").head(200)
WRITERS = {
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": pyreadstat.write_dta,
    "12.dta": lambda frame, path: pyreadstat.write_dta(frame, path, version=12),
    "csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
    "xls": lambda frame, path: write_xls([frame.columns, *frame.rows()], path),
}


def write_xls(rows, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("patients")
    for line, row in enumerate(rows):
        for place, cell in enumerate(row):
            sheet.write(line, place, cell)
    book.save(path)


def execute(uri, *statements):
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        for statement in statements:
            text, rows = (statement, None) if isinstance(statement, str) else statement
            connection.execute(sqlalchemy.text(text), rows)


def query(folder, uri, text):
    return read_query(uri, write(folder, text, "query.sql")).rows()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """A URI whose table `north` holds NORTH."""
    sqlite = request.param == "sqlite"
    uri = f"sqlite:///{tmp_path}/ward.db" if sqlite else request.getfixturevalue("postgres")
    types = "text", "integer", "char(3)", "text", "real", "numeric(9, 3)", "text", "bigint"
    columns = ", ".join(map(" ".join, zip(NORTH.columns, types, strict=True)))
    insert = f"INSERT INTO north VALUES ({', '.join(f':{name}' for name in NORTH.columns)})"
    create = f"CREATE TABLE north ({columns})"
    execute(uri, "DROP TABLE IF EXISTS north", create, (insert, NORTH.to_dicts()))
    return uri


@pytest.fixture(scope="module")
def assert_same_result(tmp_path_factory):
    NORTH.write_csv(path := tmp_path_factory.mktemp("csv") / "north.csv")
    effects = causalrff.simulate(PLAN, {"north": path}).effects

    def check(source, fit=True):
        assert_same(read_cohort(source, read_study(PLAN)), read_cohort(path, read_study(PLAN)))
        assert not fit or causalrff.simulate(PLAN, {"north": source}).effects == effects

    return check


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_file_gives_the_result_of_the_csv(tmp_path, assert_same_result, kind):
    WRITERS[kind](NORTH, path := tmp_path / f"north.{kind}")
    assert_same_result(path, fit=kind in ("sas7bdat", "sav", "dta"))


def test_a_database_gives_the_result_of_the_csv(tmp_path, assert_same_result, database):
    text = "-- all, :x\nSELECT * FROM north WHERE patient_id LIKE 'N%' ORDER BY patient_id;\n"
    assert_same_result(query(tmp_path, database, text))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_is_refused_without_its_bytes(tmp_path, kind):
    WRITERS[kind](NORTH, path := tmp_path / f"north.{kind}")
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="damaged") as caught:
        read_cohort(path, read_study(PLAN))
    assert "\\x" not in str(caught.value)


def test_a_formula_without_a_result_in_an_old_workbook_is_no_gap(tmp_path):
    rows = [["drug", "died", "age", "dose"], ["Y", 1, 70, xlwt.Formula("C2*2")], ["N", 0, 9, None]]
    write_xls(rows, path := tmp_path / "old.xls")
    age, dose = (study(covariates={name: {"type": "continuous"}}) for name in ("age", "dose"))
    assert read_cohort(path, age).covariates.tolist() == [[70], [9]]
    with pytest.raises(InputError, match=r"a formula with no result in 1 row\s+row 2"):
        read_cohort(path, dose)


def test_a_gzipped_file_is_within_the_limit_once_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    assert_same(read(tmp_path, gzip.compress(CLEAN.encode())), read(tmp_path, CLEAN))
    with pytest.raises(InputError, match="once unpacked"):
        read(tmp_path, gzip.compress((CLEAN + "\n" * 1000).encode()))


CODED = pl.DataFrame(
    {
        "drug": [1, 2, 2],
        "died": [1, 0, 1],
        "age": [70, 55, 999],
        "dose": [0.5, 12.25, 3],
        "smoker": [0, 1, 9],
        "ward": [3, 2, 1],
        "place": [1, 1, 2],
    }
)
LABELS = {
    "drug": {1: "Y", 2: "N"},
    "died": {0: "alive", 1: "dead"},  # the study knows these by their codes
    "age": {70: "70 or more"},
    "smoker": {0: "yes", 1: "no"},
    "ward": {3: "Médecine générale", 2: "Day unit", 1: "3"},
    "place": {1: "North", 2: "South"},
}


@pytest.fixture(params=["sav", "dta"])
def coded(request, tmp_path):
    """The clean rows as codes, with value labels and declared missing values."""
    path = tmp_path / f"coded.{request.param}"
    if request.param == "sav":
        missing = {"age": [{"lo": 900, "hi": 999}], "smoker": [9]}
        pyreadstat.write_sav(CODED, path, variable_value_labels=LABELS, missing_ranges=missing)
    else:
        frame = CODED.with_columns(
            age=pl.Series([70, 55, "a"], dtype=pl.Object),
            smoker=pl.Series([0, 1, "b"], dtype=pl.Object),
        )
        missing = {"age": ["a"], "smoker": ["b"]}
        pyreadstat.write_dta(frame, path, variable_value_labels=LABELS, missing_user_values=missing)
    return path


def test_value_labels_and_declared_missing_codes(tmp_path, coded):
    assert_same(read_cohort(coded, study()), read(tmp_path, CLEAN))
    mapping = write(tmp_path, '[drug]\nvalues = { 1 = "N", 2 = "Y" }', "mapping.toml")
    assert read_cohort(coded, study(), mapping).treatment.tolist() == [0, 1, 1]
    plan = read_study(write(tmp_path, draft_study(coded, "drug", "died"), "study.toml"))
    assert (plan.outcome.event, plan.covariates["place"].levels) == ("dead", ("North", "South"))
    assert read_cohort(coded, plan).outcome.tolist() == [1, 0, 1]


def test_value_labels_name_sites_and_reach_their_processes(tmp_path, coded):
    sources = Sources.of_column(coded, "place")
    assert sources.names == ("North", "South")
    for name, (path, _) in sources.files(tmp_path / "sites", study()).items():
        assert_same(read_cohort(path, study()), sources.cohorts(study())[name])


def test_sas_labels_come_from_the_catalog_beside_the_table(tmp_path, monkeypatch):
    path, plan = tmp_path / "coded.sas7bdat", study(covariates={"dose": {"type": "continuous"}})
    pyreadstat.write_sas7bdat(CODED, path, variable_format={"drug": "ARM"})
    with pytest.raises(InputError, match="a third treatment value"):
        read_cohort(path, plan)
    write(tmp_path, "no catalog", "formats.sas7bcat")
    with pytest.raises(InputError, match=r"formats\.sas7bcat cannot be read"):
        read_cohort(path, plan)
    # Only SAS itself can write a catalog.
    catalog = SimpleNamespace(value_labels={"ARM": {1.0: "N", 2.0: "Y"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: ({}, catalog))
    assert read_cohort(path, plan).treatment.tolist() == [0, 1, 1]


def test_statas_single_precision_is_read_as_its_digits(tmp_path):

    frame = pd.DataFrame(pl.read_csv(CLEAN.encode()).to_dict(as_series=False))
    frame.assign(dose=np.float32([0.1, 1.209, 973])).to_stata(tmp_path / "a.dta", version=118)
    assert struct.pack("<f", 0.1) in (tmp_path / "a.dta").read_bytes()
    assert read_cohort(tmp_path / "a.dta", study()).covariates[:, 1].tolist() == [0.1, 1.209, 973]


def test_a_missing_driver_is_named(tmp_path, monkeypatch):
    pyreadstat.write_sav(NORTH, tmp_path / "north.sav")
    with pytest.raises(InputError, match="needs the driver pg8000"):
        monkeypatch.setitem(sys.modules, "pg8000", None)
        query(tmp_path, f"postgresql+pg8000:///x?unix_sock={tmp_path}/none", "SELECT 1")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(InputError, match=r"pip install 'causalrff\[statistics\]'"):
        read_cohort(tmp_path / "north.sav", study())
    with pytest.raises(InputError, match=r"pip install 'causalrff\[database\]'"):
        query(tmp_path, "sqlite:///ward.db", "SELECT 1")


def test_postgres_types_lose_nothing(tmp_path, postgres):
    text = """
        SELECT 9007199254740992000::numeric(19, 0) + n AS mrn, n > 1 AS drug, n % 2 AS died,
               '0389' AS code, 0.1::real AS age, (ARRAY[1.209, 973])[n] AS dose,
               now() AS seen, '{"a": [1]}'::jsonb AS extra, '\\xff'::bytea AS scan, n, n
        FROM generate_series(1, 2) AS n
    """
    rows = query(tmp_path, postgres, text)
    assert list(map(Decimal, rows["mrn"])) == [9007199254740992001, 9007199254740992002]
    covariates = {name: {"type": "continuous"} for name in ("age", "dose", "n")}
    plan = study(covariates=covariates, id="mrn", eligibility={"code": {"levels": ["0389"]}})
    cohort = read_cohort(rows, plan)
    assert cohort.covariates.tolist() == [[0.1, 1.209, 1], [0.1, 973, 2]]
    assert cohort.treatment.tolist() == [0, 1]


def test_two_columns_of_one_name_matter_only_if_the_study_uses_it(tmp_path, database):
    plan = read_study(PLAN)
    assert len(
        read_cohort(query(tmp_path, database, "SELECT *, 1 a, 2 a FROM north"), plan).outcome
    )
    with pytest.raises(InputError, match='"age" is duplicated'):
        read_cohort(query(tmp_path, database, "SELECT *, 1 AS age FROM north"), plan)


@pytest.mark.parametrize("text", ["DELETE FROM north", "SELECT 1; COMMIT; DELETE FROM north", ""])
def test_a_query_cannot_write(tmp_path, database, text):
    with pytest.raises(InputError, match="one SELECT"):
        query(tmp_path, database, text)
    assert len(query(tmp_path, database, "SELECT * FROM north")) == len(NORTH)


def test_check_reads_a_database_and_never_shows_its_password(tmp_path, capsys, database):
    def check(uri, text):
        file = write(tmp_path, text, "query.sql")
        status = command("site", "check", PLAN, "--database", uri, "--query", file)
        screen = "".join(capsys.readouterr())
        assert "nted" not in screen.replace("counted", "") and "secret" not in screen
        return status, screen

    status, screen = check(database, "SELECT * FROM north")
    assert status == 0 and "query.sql on " in screen and "200 rows, of which" in screen
    assert "nowhere" in check(database, "SELECT * FROM nowhere")[1]
    assert "empty below the header" in check(database, "SELECT * FROM north WHERE age < 0")[1]
    if "secret" in database:
        assert (
            "authentication failed" in check(database.replace("secret", "secrets"), "SELECT 1")[1]
        )
        assert "%40" in check(database.replace("%40", "@"), "SELECT 1")[1]
    else:
        assert "no such database" in check(database + "x", "SELECT 1")[1]
    assert command("site", "check", PLAN, "--database", database) == 2
    assert "both --database URI and --query FILE" in capsys.readouterr().err


OMOP = """
CREATE TABLE person (person_id int, gender_concept_id int, year_of_birth int);
CREATE TABLE observation_period (
    person_id int, observation_period_start_date date, observation_period_end_date date);
CREATE TABLE concept_ancestor (ancestor_concept_id int, descendant_concept_id int);
CREATE TABLE drug_exposure (person_id int, drug_concept_id int, drug_exposure_start_date date);
CREATE TABLE condition_occurrence (
    person_id int, condition_concept_id int, condition_start_date date);
CREATE TABLE measurement (person_id int, measurement_concept_id int, unit_concept_id int,
    measurement_date date, value_as_number numeric);
INSERT INTO person VALUES (1, 8507, 1960), (2, 8532, 1950), (3, 8507, 1970), (4, 8507, 1970);
INSERT INTO observation_period SELECT n, '2015-01-01', '2024-01-01' FROM generate_series(1, 4) n;
INSERT INTO concept_ancestor VALUES (1503297, 11), (1560171, 12), (201826, 21), (316139, 22);
INSERT INTO drug_exposure VALUES (1, 11, '2020-01-01'), (1, 11, '2020-01-01'),
    (1, 12, '2020-03-01'), (2, 12, '2020-01-01'), (3, 11, '2020-01-01'), (3, 12, '2020-01-01'),
    (4, 11, '2015-02-01');
INSERT INTO condition_occurrence VALUES (1, 21, '2019-01-01'), (2, 21, '2019-01-01'),
    (1, 22, '2021-01-01'), (2, 22, '2018-01-01');
INSERT INTO measurement VALUES (1, 3004410, 8554, '2019-08-01', 9),
    (1, 3004410, 8554, '2019-12-01', 8.5),
    (1, 3004410, 8554, '2020-05-05', 7.9), (1, 3004410, 8554, '2020-07-01', 7.1),
    (2, 3004410, 8554, '2020-06-01', 7.4), (2, 3004410, 0, '2019-12-01', 64)
"""


def test_the_omop_example(postgres):
    execute(postgres, *OMOP.split(";"))
    rows = read_query(postgres, EXAMPLES / "omop" / "cohort.sql").rows()
    cohort = read_cohort(rows, read_study(EXAMPLES / "omop" / "study.toml"))
    # The third started both drugs at once, and the fourth had not been observed for a year.
    assert (cohort.treatment.tolist(), cohort.outcome.tolist()) == ([1, 0], [7.1, 7.4])
    np.testing.assert_array_equal(cohort.covariates, [[60, 8.5, 0, 1], [70, np.nan, 1, 0]])
    assert sum(cohort.excluded) == cohort.excluded[1] == 1
