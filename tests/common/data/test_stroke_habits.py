"""Three countries of the stroke trial, each exported in another hospital's habits."""

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.common.study.plan import read_study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import EXAMPLES, assert_same, public_data, write, write_workbook

STUDY = EXAMPLES / "stroke" / "study.toml"
ITALY = """
[AGE]
column = "Età"
[SEX]
column = "Sesso"
values = { "1" = "M", "2" = "F" }
[RATRIAL]
values = { "sì" = "Y" }
missing = ["non so"]
[RXASP]
column = "Aspirina"
values = { "sì" = "Y" }
[RDELAY]
column = "Ritardo (giorni)"
scale = 24
"""
POLAND = """
[SEX]
column = "Płeć"
values = { "mężczyzna" = "M", "kobieta" = "F" }
[RCONSC]
column = "Świadomość"
values = { "0" = "F", "1" = "D", "2" = "U" }
[AGE]
column = "Rok urodzenia"
scale = -1
offset = 1994
[DEAD_OR_DEPENDENT]
column = "Samodzielny"
values = { "tak" = "N", "nie" = "Y" }
missing = [9]
"""
SWITZERLAND = """
[RSBP]
column = "Tension systolique (kPa)"
scale = 7.50062
[RXASP]
column = "Traitement"
values = { "aspirine" = "Y", "témoin" = "N" }
"""


def italian(patients, folder):
    """Semicolons, decimal commas, a Windows code page, a title, and days for hours."""
    export = patients.with_columns(
        pl.col("SEX").replace({"M": "1", "F": "2"}),
        pl.col("RATRIAL", "RXASP").replace({"Y": "sì", "N": "no"}).fill_null("non so"),
        pl.col("RDELAY") / 24,
    ).rename({"AGE": "Età", "SEX": "Sesso", "RXASP": "Aspirina", "RDELAY": "Ritardo (giorni)"})
    text = export.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    return write(folder, "Registro ictus\r\n\r\n" + text, "italy.csv", "cp1252")


def polish(patients, folder):
    """A workbook, with the year of birth for the age and the outcome the other way round."""
    names = {"SEX": "Płeć", "RCONSC": "Świadomość", "AGE": "Rok urodzenia"}
    export = patients.with_columns(
        pl.col("SEX").replace({"M": "Mężczyzna", "F": "Kobieta"}),
        pl.col("RCONSC").replace_strict({"F": 0, "D": 1, "U": 2}),
        AGE=1994 - pl.col("AGE"),
        RSLEEP=pl.col("RSLEEP") == "Y",
        DEAD_OR_DEPENDENT=pl.col("DEAD_OR_DEPENDENT").replace({"N": "tak", "Y": "nie", None: "9"}),
    ).rename(names | {"DEAD_OR_DEPENDENT": "Samodzielny"})
    return write_workbook(folder / "poland.xlsx", udary=[export.columns, *export.rows()])


def swiss(patients, folder):
    """UTF-16 with tabs, reversed columns in lower case, NULL, and pressure to 0.1 kPa."""
    export = patients.with_columns(
        (pl.col("RSBP") / 7.50062).round(1),
        pl.col("RXASP").replace({"Y": "aspirine", "N": "témoin"}),
    ).rename({"RSBP": "Tension systolique (kPa)", "RXASP": "Traitement"})
    export = export.select(export.columns[::-1]).rename(str.lower)
    return write(folder, export.write_csv(separator="\t", null_value="NULL"), "swiss.txt", "utf-16")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Each country's clean rows, its own export and its mapping."""
    trial, folder = pl.read_csv(public_data("ist/ist.csv")), tmp_path_factory.mktemp("stroke")
    habits = {"ITAL": (italian, ITALY), "POLA": (polish, POLAND), "SWIT": (swiss, SWITZERLAND)}
    clean = {country: trial.filter(COUNTRY=country) for country in habits}
    files = {country: export(clean[country], folder) for country, (export, _) in habits.items()}
    return clean, files, {c: write(folder, text, f"{c}.toml") for c, (_, text) in habits.items()}


def test_the_rows_are_the_clean_ones_but_for_the_rounded_pressure(exports):
    clean, files, mappings = exports
    study = read_study(STUDY)
    expected = Sources.of_sites(clean).cohorts(study)
    found = Sources.of_sites(files, mappings).cohorts(study)
    column = list(study.covariates).index("RSBP")
    rounded, exact = (cohorts["SWIT"].covariates[:, column] for cohorts in (found, expected))
    assert 0 < np.abs(rounded - exact).max() <= 0.05 * 7.50062
    rounded[:] = exact
    for country in clean:
        assert_same(found[country], expected[country])


@pytest.mark.slow
def test_the_effects_are_within_a_tenth_of_their_standard_errors(exports):
    clean, files, mappings = exports
    expected = causalrff.simulate(STUDY, clean).effects
    found = causalrff.simulate(STUDY, files, mappings=mappings).effects
    assert found["crude"] == expected["crude"]
    error = expected["doubly_robust"].std_error
    for name in ("doubly_robust", "causalrff"):
        assert found[name].estimate == pytest.approx(expected[name].estimate, abs=error / 10)
