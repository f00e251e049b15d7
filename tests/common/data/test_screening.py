"""Codes in an outcome, copied rows and stray values stop or warn, and honest data does not."""

import numpy as np
import polars as pl
import pytest

from causalrff.client.site.forgiving import ForgivingReader
from causalrff.common.data import read_cohort
from causalrff.common.data.copies import copied_rows
from causalrff.common.data.draft import draft_study
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import command, study, write

NUMBER = {"type": "continuous"}
PLAN = {"outcome": {"column": "y"} | NUMBER, "covariates": {"age": NUMBER, "sbp": NUMBER}}
BINARY = PLAN | {"outcome": {"column": "y", "type": "binary"}}


def patients(rows=400, seed=0, **columns):
    random = np.random.default_rng(seed)
    age, sbp = random.normal([[65], [140]], [[10], [15]], (2, rows)).round()
    drug, y = random.integers(0, 2, rows), (sbp + random.normal(0, 8, rows)).round(1)
    return pl.DataFrame({"drug": drug, "age": age, "sbp": sbp, "y": y} | columns)


def with_cells(column, value, rows):
    return np.concatenate([np.full(rows, value), column[rows:]])


HONEST_OUTCOMES = {
    "earnings": lambda r, n: (r.random(n) < 0.7) * r.lognormal(9, 1, n).round(),
    "salaries or none": lambda r, n: (r.random(n) < 0.8) * r.normal(50_000, 500, n).round(),
    "capped at 100": lambda r, n: np.minimum(r.normal(90, 15, n).round(), 100),
    "capped at 99": lambda r, n: np.minimum(r.normal(90, 15, n).round(), 99),
    "saturation": lambda r, n: r.integers(94, 100, n),
    "censored at 180": lambda r, n: np.where(r.random(n) < 0.2, r.integers(1, 15, n), 180),
    "mostly dead by 180": lambda r, n: np.minimum(r.exponential(90, n).round(), 180),
    "censored at 5 years": lambda r, n: np.where(r.random(n) < 0.1, r.integers(1, 30, n), 1825),
    "days in hospital": lambda r, n: r.lognormal(1.5, 1, n).round(),
    "admissions": lambda r, n: r.negative_binomial(1, 0.5, n),
    "days free, or dead": lambda r, n: np.where(r.random(n) < 0.3, -1, r.integers(0, 22, n)),
    "change": lambda r, n: r.normal(0, 4, n).round(),
    "skewed": lambda r, n: r.lognormal(0, 2.5, n).round(2),
}


@pytest.mark.parametrize("kind", HONEST_OUTCOMES)
def test_an_honest_outcome_is_read(kind):
    for seed, rows in enumerate([30, 100, 400, 3000] * 3):
        y = HONEST_OUTCOMES[kind](np.random.default_rng(seed + 100), rows)
        cohort = read_cohort(patients(rows, seed, y=y), study(**PLAN))
        np.testing.assert_array_equal(cohort.outcome, y)


@pytest.mark.parametrize(
    ("kind", "code", "rows"),
    [
        ("capped at 100", 999, 2),
        ("capped at 100", 888, 250),
        ("capped at 100", 5000, 8),
        ("censored at 180", 9999, 20),
        ("admissions", 99, 6),
        ("saturation", -1, 12),
        ("earnings", -99, 12),
    ],
)
def test_a_code_in_an_outcome_stops_the_read_until_it_is_settled(tmp_path, kind, code, rows):
    y = with_cells(HONEST_OUTCOMES[kind](np.random.default_rng(1), 400), code, rows)
    frame, plan = patients(y=y), study(**PLAN)
    with pytest.raises(
        InputError, match=rf'(?s)code in {rows} rows\s+row 1: "{code}".*= \[{code}\]'
    ):
        read_cohort(frame, plan)
    unknown = write(tmp_path, f"[y]\nmissing = [{code}]", "unknown.toml")
    assert code not in read_cohort(frame, plan, unknown).outcome
    real = write(tmp_path, f'[y]\nvalues = {{ "{code}" = {code} }}', "real.toml")
    assert (read_cohort(frame, plan, real).outcome == code).sum() == rows
    bounded = PLAN | {"outcome": PLAN["outcome"] | {"min": -1e6, "max": 1e6}}
    assert (read_cohort(frame, study(**bounded)).outcome == code).sum() == rows


def test_codes_are_found_in_the_sites_own_units_and_beside_one_another(tmp_path):
    y = with_cells(with_cells(patients()["y"], 998, 9), 999, 4)
    with pytest.raises(InputError, match=r"(?s)missing = \[998\].*missing = \[999\]"):
        read_cohort(patients(y=y), study(**PLAN), write(tmp_path, "[y]\nscale = 0.133", "m.toml"))


@pytest.mark.parametrize("column", ["y", "drug"])
def test_a_site_that_only_ticks_is_stopped_until_blank_has_a_meaning(tmp_path, column):
    cells = ["yes", "no"] * 100 + ["yes", None, None, None] * 50
    frame = patients(y=np.arange(400) // 2 % 2, site=["a"] * 200 + ["b"] * 200)
    frame = frame.with_columns(pl.Series(column, cells))
    with pytest.raises(InputError, match=r"(?s)but never .* in 150 rows\s+row 202.*values = \{"):
        Sources.of_column(frame, "site").cohorts(study(**BINARY))
    for mend, zeros in (('values = { "" = "no" }', 150), ('missing = [""]', 0)):
        mappings = {"b": write(tmp_path, f"[{column}]\n{mend}", "b.toml")}
        cohort = Sources.of_column(frame, "site", mappings).cohorts(study(**BINARY))["b"]
        assert ((cohort.outcome if column == "y" else cohort.treatment) == 0).sum() == zeros


def test_a_small_site_where_all_had_the_event_is_read():
    cohort = read_cohort(patients(6, y=[1, 1, 1, 1, 1, None]), study(**BINARY))
    assert (cohort.outcome == 1).sum() == 5


REPEATS = {
    "all twice": lambda rows: np.tile(np.arange(rows), 2),
    "a tenth again": lambda rows: np.r_[:rows, : rows // 10],
    "a join": lambda rows: np.arange(rows).repeat(np.random.default_rng(0).geometric(0.5, rows)),
}


@pytest.mark.parametrize("kind", REPEATS)
def test_copies_stop_the_read_and_are_named(kind):
    order = REPEATS[kind](400)
    copy = next(at for at, row in enumerate(order) if row in order[:at])
    named = f"row {copy + 1}: as {list(order).index(order[copy]) + 1};"
    with pytest.raises(InputError, match=rf"(?s)copies.* in {len(order) - 400} rows\s+{named}"):
        read_cohort(patients()[order], study(**PLAN))


def test_coarse_rows_that_are_all_there_twice_are_stopped_too():
    frame = patients(y=np.arange(400) % 2).with_columns(sbp=pl.col("sbp") // 20)
    assert len(read_cohort(frame, study(**BINARY)).outcome) == 400
    with pytest.raises(InputError, match="copies"):
        read_cohort(pl.concat([frame, frame]), study(**BINARY))


def test_a_cluster_or_distinct_ids_settle_copies(tmp_path):
    frame = pl.concat([patients(patient=np.arange(400))] * 2).with_row_index("visit")
    by_visit = write(tmp_path, 'distinct_by = "visit"', "visit.toml")
    for plan, mapping in (({"cluster": "patient"}, None), ({"id": "visit"}, None), ({}, by_visit)):
        assert len(read_cohort(frame, study(**PLAN, **plan), mapping).outcome) == 800
    with pytest.raises(InputError, match="a duplicate patient"):
        read_cohort(frame, study(**PLAN), write(tmp_path, 'distinct_by = "patient"', "m.toml"))


def test_a_private_site_goes_on_since_stopping_would_tell_of_its_rows():
    frame = pl.concat([patients()] * 2)
    assert len(ForgivingReader.for_cohort(frame, study(**PLAN), None).cohort().outcome) == 800


def honest_columns(random):
    """Independent patients, whose columns are coarse, sparse, redundant or missing together."""
    rows = int(10 ** random.uniform(1.5, 4))
    frailty = random.normal(size=rows) * random.choice([0, 1, 3, 10])

    def column():
        value = frailty + random.normal(size=rows)
        cut = np.quantile(value, random.choice([0.5, 0.8, 0.98]))
        coarse = (value * random.choice([0.3, 1, 10])).round()
        return [value > cut, value > cut, coarse, coarse * (value > cut)][random.integers(4)] + 0.0

    columns = [column() for _ in range(2 + random.choice([1, 2, 3, 5, 8, 20]))]
    if random.random() < 0.3:
        columns += [-covariate for covariate in columns[2:]]
    if random.random() < 0.3:
        untested = random.random(rows) < 0.3
        columns[3:] = [np.where(untested, np.nan, covariate) for covariate in columns[3:]]
    if random.random() < 0.2:
        columns[0] = np.ones(rows)
    return columns


def test_chance_copies_among_honest_patients_pass():
    worlds = [honest_columns(np.random.default_rng(seed)) for seed in range(300)]
    alike = [pl.DataFrame(columns).is_duplicated().sum() > 20 for columns in worlds]
    assert sum(alike) > 150
    assert [n for n, columns in enumerate(worlds) if copied_rows(columns) is not None] == []


def test_the_draft_and_the_check_point_at_a_stray_value_in_a_covariate(tmp_path, capsys):
    creatinine = np.random.default_rng(0).lognormal(0, 0.3, 400).round(2)
    flag = ["Yes", None, None, None] * 100
    frame = patients(creatinine=with_cells(creatinine, 999, 2), diabetes=flag)
    frame.write_csv(data := tmp_path / "data.csv")
    plan = write(tmp_path, draft_study(data, "drug", "y"), "study.toml")
    assert command("site", "check", plan, data) == 0
    for text in (plan.read_text(), capsys.readouterr().out):
        stray, ticked = (line for line in text.splitlines() if "CHECK" in line)
        assert all(word in stray for word in ("creatinine", "999 lies far", "2 rows"))
        assert "diabetes" in ticked and "ticked or blank" in ticked


def test_a_draft_leaves_out_or_marks_what_looks_like_follow_up_time(tmp_path):
    out = [
        "rfstime",
        "futime",
        "time",
        "OS_MONTHS",
        "daysToDeath",
        "Follow-up (years)",
        "surv.time",
    ]
    marked = ["protime", "symptom_duration", "LOS", "TD"]
    columns = dict.fromkeys([*out, *marked, "age_years", "sodium"], np.arange(400) % 97)
    patients(**columns).write_csv(tmp_path / "data.csv")
    draft = draft_study(tmp_path / "data.csv", "drug", "y")
    kept = read_study(write(tmp_path, draft, "study.toml")).covariates
    assert set(kept) == {"age", "sbp", *marked, "age_years", "sodium"}
    assert all(f"# {name}: CHECK" in draft for name in out)
    assert [line.split()[0] for line in draft.splitlines() if "length of time" in line] == marked
