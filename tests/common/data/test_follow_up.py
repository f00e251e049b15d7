"""A survival outcome's status and time, from numbers and from dates in every usual form."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from causalrff.client.site.forgiving import ForgivingReader
from causalrff.common.data import delimited, read_cohort, read_covariates, read_query
from causalrff.common.data.draft import draft_study
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import as_text, command, read, refusal, study, write, write_workbook

SURVIVAL = {"type": "survival", "column": "status", "horizon": 365}
AGE = {"age": {"type": "continuous"}}
TIMED = {"outcome": SURVIVAL | {"time": "days"}, "covariates": AGE}
DATED = {"outcome": SURVIVAL | {"start": "came", "end": "left"}, "covariates": AGE}

DAYS = [(n * 53) % 700 for n in range(40)]
STARTS = [datetime(2019, 12, 25) + timedelta(17 * n) for n in range(40)]
ENDS = [start + timedelta(days) for start, days in zip(STARTS, DAYS, strict=True)]


def changed(plan, **keys):
    return plan | {"outcome": plan["outcome"] | keys}


def rows(statuses=None, **columns):
    cells = list(zip(*columns.values(), strict=True))
    statuses = statuses or [n % 2 for n in range(len(cells))]
    body = [["YN"[n % 2], statuses[n], 30 + n, *row] for n, row in enumerate(cells)]
    return [["drug", "status", "age", *columns], *body]


def text(statuses=None, **columns):
    return as_text(rows(statuses, **columns))


def frame(starts=STARTS, ends=ENDS):
    header, *body = rows(came=starts, left=ends)
    return pl.DataFrame(body, header, orient="row")


def serial(moment):
    return (moment - datetime(1899, 12, 30)).days


@pytest.mark.parametrize(
    ("plan", "columns"),
    [
        (TIMED, {"days": ["30", "-1", "-999"]}),
        (DATED, {"came": ["2024-01-01"] * 3, "left": ["31/01/2024", "02/03/2024", "2023-12-01"]}),
    ],
)
def test_a_private_site_takes_a_negative_time_or_an_ambiguous_date_for_missing(plan, columns):
    private = {"covariates": {"age": {"type": "continuous", "min": 0, "max": 120}}}
    private["privacy"] = {"epsilon": 1, "delta": 1e-6}
    header, *body = rows(**columns)
    table = pl.DataFrame(body, header, orient="row")
    cohort = ForgivingReader.for_cohort(table, study(**plan | private), None).cohort()
    assert cohort.time[0] == 30
    assert np.isnan(cohort.outcome).tolist() == [False, True, True]


def test_statuses_and_times(tmp_path):
    plan = changed(TIMED, event="died", censored="alive", competing=["transplant", "moved"])
    statuses = ["alive", "Died", "transplant", "moved", "", "died"]
    cohort = read(tmp_path, text(statuses, days=[400, 0, "1,5", 7, 9, "NA"]), **plan)
    known = ~np.isnan(cohort.outcome)
    assert cohort.outcome[known].tolist() == [0, 1, 2, 2]
    assert cohort.time[known].tolist() == [400, 0, 1.5, 7]
    assert sum(cohort.excluded) + (~known).sum() == 2
    assert read(tmp_path, "drug,died,age\nY,1,3\n", covariates=AGE).time is None


def test_a_sites_own_unit_and_codes(tmp_path):
    mapping = '[days]\ncolumn = "weeks"\nscale = 7\n[status]\nvalues = { 1 = 0, 2 = 1, 3 = 0 }'
    cohort = read(tmp_path, text([1, 2, 3], weeks=[1, 2, 3]), mapping, **TIMED)
    assert (cohort.outcome.tolist(), cohort.time.tolist()) == ([0, 1, 0], [7, 14, 21])


FORMS = (
    "%Y-%m-%d|%Y/%-m/%-d|%Y%m%d|%Y年%-m月%-d日|%Y. %m. %d.|%d/%m/%Y|%-d.%-m.%y|%d-%m-%Y %H:%M|"
    "%m/%d/%Y|%-m/%-d/%y %-I:%M %p|%m/%d/%Y %I:%M:%S %p|%d %B %Y|%d-%b-%y|%d%b%Y|%d%b%Y:%H:%M:%S|"
    "%B %-d, %Y|%a, %b. %-dth, %Y|%A %d %B %Y at %H:%M|%Y-%b-%d|%Y-%m-%dT%H:%M:%SZ|"
    "%Y-%m-%d %H:%M:%S.000|%Y-%m-%d %H:%M:%S UTC|%Y-%m-%dT%H:%M+05:30| %d/%m/%Y\xa0"
)


@pytest.mark.parametrize("form", FORMS.split("|"))
def test_dates_as_people_write_them(tmp_path, form):
    # Beside dates in another form, so that the same misreading of both cannot cancel.
    came = [f"{start + timedelta(hours=13):{form}}" for start in STARTS]
    cohort = read(tmp_path, text(came=came, left=[end.date() for end in ENDS]), **DATED)
    assert cohort.time.tolist() == DAYS


def test_excels_cells_and_serial_numbers(tmp_path):
    left = [(end, serial(end), f"{serial(end)},25")[n % 3] for n, end in enumerate(ENDS)]
    path = write_workbook(tmp_path / "a.xlsx", patients=rows(came=STARTS, left=left))
    assert read_cohort(path, study(**DATED)).time.tolist() == DAYS
    numbers = frame(ends=[float(serial(end)) for end in ENDS])
    assert read_cohort(numbers, study(**DATED)).time.tolist() == DAYS


@pytest.mark.parametrize("kind", ["parquet", "sas7bdat", "xport", "sav", "dta"])
def test_dates_that_a_file_stores_as_dates(tmp_path, kind):
    table, path = frame(starts=[start.date() for start in STARTS]), tmp_path / "data"
    getattr(pyreadstat, f"write_{kind}", pl.DataFrame.write_parquet)(table, path)
    assert read_cohort(path, study(**DATED)).time.tolist() == DAYS


def test_a_databases_dates_and_intervals(tmp_path, postgres):
    select = """SELECT 'Y' drug, n % 2 status, n age, came, "left", "left" - came days FROM (
        SELECT n, timestamptz '2024-03-30 12:00+01' came,
            timestamptz '2024-03-30 12:00+01' + n * interval '18 hours' "left"
        FROM generate_series(0, 3) n) visits ORDER BY n"""
    table = read_query(postgres, write(tmp_path, select, "query.sql")).rows()
    for plan in (TIMED, DATED):
        assert read_cohort(table, study(**plan)).time.tolist() == [0, 0.75, 1.5, 2.25]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_data_frames_dates_and_durations(tmp_path, library):
    ends = [end.replace(tzinfo=UTC) for end in ENDS]
    durations = [timedelta(days) for days in DAYS]
    header, *body = rows(came=STARTS, left=[*ends[:-1], None], days=[*durations[:-1], None])
    table = library.DataFrame(dict(zip(header, map(list, zip(*body, strict=True)), strict=True)))
    for plan in (TIMED, DATED):
        cohort = Sources.of_sites({"north": table}).cohorts(study(**plan))["north"]
        assert cohort.time[~np.isnan(cohort.outcome)].tolist() == DAYS[:-1]
        path, _ = Sources.of_sites({"north": table}).files(tmp_path, study(**plan))["north"]
        np.testing.assert_array_equal(read_cohort(path, study(**plan)).time, cohort.time)
    assert read_covariates(table[["age"]], study(**DATED)).shape == (40, 1)


@pytest.mark.parametrize(
    ("came", "left", "unit", "time"),
    [
        ("2024-01-05 14:00", "2024-01-05", "days", 0),
        ("2024-01-05 14:00", "2024-01-06 02:00", "days", 0.5),
        ("2024-01-05", "5 Jan 2024 2:30 pm", "hours", 14.5),
        ("2024-01-05T10:00-03:30", "2024-01-05T15:30Z", "hours", 2),
        ("2024-03-30 00:00:00+01:00", "2024-04-06 00:00:00+02:00", "weeks", 1),
        ("2020-01-01", "2024-01-01", "months", 48),
        ("1 Sept 70", "01/09/1974", "years", 4),
    ],
)
def test_times_of_day_zones_and_units(tmp_path, came, left, unit, time):
    content, plan = text(came=[came], left=[left]), changed(DATED, unit=unit)
    assert read(tmp_path, content, 'date_order = "dmy"', **plan).time.tolist() == [time]


def test_an_ambiguous_column_is_refused_until_the_mapping_gives_its_order(tmp_path):
    content = text(came=["01/01/21", "01/02/21"], left=["25/03/21", "25/03/21"])
    message = refusal(tmp_path, content, **DATED)
    assert all(s in message for s in ("1 fault", '"came": an ambiguous', "line 3", "date_order ="))
    assert read(tmp_path, content, 'date_order = "dmy"', **DATED).time.tolist() == [83, 52]
    assert read(tmp_path, content, '[came]\ndate_order = "mdy"', **DATED).time.tolist() == [83, 82]
    assert "other way round" in refusal(tmp_path, content, 'date_order = "mdy"', **DATED)
    content = text(came=["21-02-01"], left=["21-03-25"])
    assert read(tmp_path, content, 'date_order = "ymd"', **DATED).time.tolist() == [52]


def test_one_slip_does_not_decide_the_order(tmp_path):
    came = [f"01/{n % 12 + 1:02}/2020" for n in range(30)] + ["01/13/2020"]
    assert "ambiguous" in refusal(tmp_path, text(came=came, left=["2022-01-01"] * 31), **DATED)


def test_the_order_may_show_only_in_a_later_block(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 50)
    came = [f"02/{day:02}/2020" for day in range(1, 30)]
    cohort = read(tmp_path, text(came=came, left=["2020-03-01"] * 29), **DATED)
    assert cohort.time.tolist() == list(range(29, 0, -1))


def test_a_small_site_of_one_table_keeps_the_tables_order(tmp_path):
    came = ["01/02/2020", "13/02/2020", "14/02/2020"]
    path = write(tmp_path, text(came=came, left=["2020-03-01"] * 3, site="abb"))
    sources, plan = Sources.of_column(path, "site"), study(**DATED)
    assert sources.cohorts(plan)["a"].time.tolist() == [29]
    assert read_cohort(sources.files(tmp_path, plan)["a"][0], plan).time.tolist() == [29]


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    came = [f"{s:%d/%m/%Y}" if s.day > 12 else date(s.year, s.day, s.month) for s in STARTS]
    assert "turned round" in refusal(tmp_path, text(came=came, left=["2024-01-01"] * 40), **DATED)


NOT_DATES = "31/02/2020|2020-03|March 2020|2020|21915|9999-12-31|1900-01-01|2020-03-01 25:00|"
NOT_DATES += "3 mars 2020|2020-03-01 or later|2020301"


@pytest.mark.parametrize("cell", NOT_DATES.split("|"))
def test_what_is_not_a_date_is_named(tmp_path, cell):
    message = refusal(tmp_path, text(came=["2020-01-01"] * 2, left=["2020-01-02", cell]), **DATED)
    assert all(s in message for s in ('"left": not a date', f'line 3: "{cell}"', "missing ="))


def test_a_placeholder_can_be_given_a_meaning(tmp_path):
    table = frame(STARTS[:2], [datetime(9999, 12, 31), datetime(1900, 1, 1)])
    mapping = '[left]\nvalues = { "9999-12-31" = "2019-12-31" }\nmissing = ["1900-01-01"]'
    cohort = read_cohort(table, study(**DATED), write(tmp_path, mapping, "mapping.toml"))
    assert cohort.time[~np.isnan(cohort.outcome)].tolist() == [6]


@pytest.mark.parametrize(
    ("plan", "content", "phrases"),
    [
        (TIMED, text(days=[5, -1]), ['"days": a negative time', 'line 3: "-1"', "missing = [-1]"]),
        (TIMED, text(days=["-1 day, 23:00:00"]), ["a negative time"]),
        (TIMED, text(days=["1.209", 973]), ["an ambiguous number"]),
        (TIMED, text(days=["2020-01-05 10:00"]), ["not a number"]),
        (TIMED, text([0, 2], days=[5, 6]), ["an undeclared status", 'line 3: "2"', "competing"]),
        (TIMED, text(weeks=[5]), ['1 fault:\n  - column "days" is missing']),
        (TIMED, text(days=[*DAYS, 9999]), ["what may be a code", "line 42"]),
        (DATED, text(came=["2020-01-05"]), ['1 fault:\n  - column "left" is missing']),
        (
            DATED,
            text(came=["2020-01-05"], left=["2020-01-04"]),
            ['an end before its start ("came")', 'line 2: "2020-01-05 to 2020-01-04"'],
        ),
        (
            DATED,
            text(came=STARTS, left=[end if n % 2 else "" for n, end in enumerate(ENDS)]),
            ["most patients who were censored have no time", "20 rows"],
        ),
        (
            changed(TIMED, competing=[2]),
            text([1, 2, ""] * 10, days=DAYS[:30]),
            ['"1" but never "0"', 'values = { "" = "0" }'],
        ),
    ],
)
def test_faults_name_their_place_and_mend(tmp_path, plan, content, phrases):
    message = refusal(tmp_path, content, **plan)
    assert all(phrase in message for phrase in phrases), message


def test_an_ineligible_rows_time_is_not_checked(tmp_path):
    content = text(came=["never", "2021-01-01", "2020-01-01"], left=["2020-01-03"] * 3)
    cohort = read(tmp_path, content, eligibility={"age": {"min": 32}}, **DATED)
    assert cohort.time.tolist() == [2]


@pytest.mark.parametrize("status", [0, 1])
def test_a_site_with_no_events_or_no_censoring_is_ordinary(tmp_path, status):
    days = [*range(30), *[3650] * 10]
    assert read(tmp_path, text([status] * 40, days=days), **TIMED).time.tolist() == days


def test_patients_who_differ_only_in_their_time_are_no_copies(tmp_path):
    content = "".join(f"Y,1,{n // 2},{n}\n" for n in range(80))
    assert len(read(tmp_path, "drug,status,age,days\n" + content, **TIMED).time) == 80


@pytest.mark.parametrize(
    ("statuses", "labels"),
    [
        ([1, 0], ("0", "1")),
        ([2, 1], ("1", "2")),
        ([2, 1, 0], ("0", "1", "2")),
        (["Dead", "Alive", "Cardiac transplant"], ("Alive", "Dead", "Cardiac transplant")),
        (["event", "no event"], ("no event", "event")),
    ],
)
def test_a_draft_with_a_time(tmp_path, statuses, labels):
    path = write(tmp_path, text(statuses * 40, fu_weeks=DAYS, weight=[70.5, 80.5] * 20))
    plan = read_study(write(tmp_path, draft_study(path, "drug", "status", ["fu_weeks"]), "a.toml"))
    assert (plan.outcome.labels, plan.outcome.unit) == (labels, "weeks")
    assert 0.25 <= np.mean(read_cohort(path, plan).time >= plan.outcome.horizon) <= 0.3
    assert "fu_weeks" not in plan.covariates


def test_a_draft_from_dates_and_its_check(tmp_path, capsys):
    came = [f"{start:%d/%m/%Y}" for start in STARTS] * 2
    statuses = [0, 1, 1, 2] * 20
    path = write(tmp_path, text(statuses, came=came, left=ENDS * 2, weight=[70.5, 80.5] * 40))
    with pytest.raises(InputError, match="--time START --time END"):
        draft_study(path, "drug", "status", ["came"])
    words = ["--treatment", "drug", "--outcome", "status", "--time", "came", "--time", "left"]
    plan = tmp_path / "a.toml"
    assert command("study", "draft", path, *words, "--out", plan) == 0
    plan.write_text(plan.read_text() + 'age = { type = "continuous" }\n')
    assert command("site", "check", plan, path) == 0
    screen = " ".join(capsys.readouterr().out.split())
    early = [status for status, days in zip(statuses, DAYS * 2, strict=True) if days < 365]
    assert (
        f"By 365 days: {early.count(1)} had the event, {early.count(2)} had a competing event, "
        f"{early.count(0)} were censored earlier, {80 - len(early)} were still followed."
    ) in screen
    assert "from came to left" in screen and '"came" are read day first' in screen
    plan.write_text(plan.read_text().replace("horizon = 365", "horizon = 3650"))
    assert command("site", "check", plan, path) == 0
    assert "nobody here was followed to the horizon" in capsys.readouterr().out
