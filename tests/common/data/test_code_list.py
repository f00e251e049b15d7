"""The long table of patient id and code."""

import pandas as pd
import polars as pl
import pytest

from causalrff.common.data.code_list import CodeList
from causalrff.common.data.reader import Reader
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_with_order
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import write

PATIENTS = "patient,w,y,age\n007,1,1.5,50\n7,0,2.5,60\nA9,1,0.5,70\nchild,0,1.0,5\n"
CODES = "patient,code\n007,250.00\n007,250\n007, 250.00 \n7,250.0\nchild,V20\nnobody,250\nA9,\n"
HELD = [{"250.00", "250"}, {"250.0"}, set()]


def plan(**keys):
    table = {
        "name": "codes",
        "confounding": "measured",
        "id": "patient",
        "eligibility": {"age": {"min": 18}},
        "treatment": {"column": "w"},
        "outcome": {"column": "y", "type": "continuous"},
        "covariates": {"age": {"type": "continuous"}},
        "codes": {},
    }
    return read_with_order({k: v for k, v in (table | keys).items() if v is not None})[0]


def held(table):
    return [{table.names[at] for at in row.nonzero()[0]} for row in table.has.toarray().T]


def read(tmp_path, listed, patients=PATIENTS, mapping=None, **keys):
    study = plan(**keys)
    listed = write(tmp_path, listed, "codes.csv") if isinstance(listed, str) else listed
    mapping = mapping and write(tmp_path, mapping, "mapping.toml")
    reader = Reader.for_cohort(write(tmp_path, patients), study, mapping)
    return reader.cohort(CodeList.read(listed, study, mapping)).code_table


def test_ids_and_codes_stay_text_and_only_strangers_are_unmatched(tmp_path):
    table = read(tmp_path, CODES)
    assert (held(table), table.unmatched, table.counts.tolist()) == (HELD, 1, [2, 1, 0])


def test_every_form_gives_the_same_table(tmp_path):
    frame = pl.read_csv(CODES.encode(), infer_schema=False)
    frame.write_parquet(tmp_path / "codes.parquet")
    forms = [
        frame.reverse(),
        pd.DataFrame(frame.to_dict(as_series=False)),
        tmp_path / "codes.parquet",
        frame.with_columns(day=1).select("day", "code", "patient").write_csv(separator=";"),
        CODES.replace("patient,code", "id,code"),
        CODES.replace("patient,code", "PATIENT,icd9"),
    ]
    assert [held(read(tmp_path, each)) for each in forms] == [HELD] * len(forms)


def test_whole_numbers_match_however_they_are_stored(tmp_path):
    frame = pl.DataFrame({"patient": [7.0, 7.0], "code": [201826.0, 401.9]})
    assert held(read(tmp_path, frame, PATIENTS.replace("007", "8")))[1] == {"201826", "401.9"}


def test_the_plan_and_the_mapping_choose_and_translate_codes(tmp_path):
    assert read(tmp_path, CODES, codes={"vocabulary": [250, "V20"]}).names == ("250",)
    assert read(tmp_path, CODES, codes={"exclude": ["250"]}).names == ("250.0", "250.00")
    mapping = '[code]\ncolumn = "dx"\nvalues = { "250.0" = "E11" }\nmissing = ["250"]'
    table = read(tmp_path, CODES.replace("code", "dx"), mapping=mapping)
    assert held(table) == [{"250.00"}, {"E11"}, set()]


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        ("patient,code\n1,a\n2,b\n", "no id that is in the table of patients"),
        ("patient,code\nA9,a\n07,b\n", 'such as "07".*leading zeros'),
        ("patient,code\n7,a\n,b\n", "no patient id in 1 row\n +line 3"),
        ("patient,code\n7," + "x" * 201, "more than 200 letters"),
        ("7,a\n007,b\n", "Give it a header"),
        ("patient,day,codes\n7,1,a\n", 'no column "code". Did you mean "codes"'),
        ("patient,code\n", "empty below the header"),
        ("patient,day,dx\n7,1,a\n", r"`column` in \[codes\]"),
        ("patient,seen\n7,2024-01-31\n007,1/2/2024\n", 'dates in "seen"'),
        ("patient,code\n7,a\n007,b\nA9,a; b\n", 'several codes in one cell, such as "a; b"'),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, listed, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, listed)


def test_one_table_for_sites_that_share_ids_must_say_whose_each_row_is(tmp_path):
    sites = {name: write(tmp_path, PATIENTS, f"{name}.csv") for name in "ab"}
    listed = pl.DataFrame({"patient": ["7", "7", "7"], "code": ["x", "y", "z"]})
    with pytest.raises(InputError, match='two of them have the id "007"'):
        Sources.of_sites(sites).with_codes(listed).cohorts(plan())
    sources = Sources.of_sites(sites).with_codes(listed.with_columns(site=pl.Series(list("aBc"))))
    assert [held(each.code_table)[1] for each in sources.cohorts(plan()).values()] == [{"x"}, {"y"}]
    assert sources.codes.unmatched == 1


def test_one_table_for_all_may_not_miss_a_whole_site(tmp_path):
    rows = pl.DataFrame({"patient": range(52), "w": [0, 1] * 26, "y": range(52), "age": 50})
    sites = {"a": rows[:25], "b": rows[25:50], "tiny": rows[50:]}
    listed = rows[:50].select(
        "patient", code=pl.lit("a b"), site=pl.Series(list("a" * 25 + "2" * 25))
    )
    assert len(Sources.of_sites(sites).with_codes(listed.drop("site")).cohorts(plan())) == 3
    with pytest.raises(InputError, match=r'no code for any patient of "b", so .* has "2", "a"'):
        Sources.of_sites(sites).with_codes(listed).cohorts(plan())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"id": None}, 'id = "patient_id"'),
        ({"confounding": "latent"}, 'codes: .*"latent"'),
        ({"privacy": {"epsilon": 1, "delta": 1e-6}}, r"codes: .*\[privacy\]"),
        ({"target": "a"}, "codes: .*target"),
        ({"external_controls": True}, "codes: .*external_controls"),
        ({"codes": {"vocabulary": [250.0]}}, "in quotes"),
        ({"codes": {"vocabulary": list(range(20_001))}}, "20,?000"),
        ({"codes": {"vocabulary": ["a"], "exclude": ["a"]}}, "in both"),
        ({"covariates": {"number of codes": {"type": "binary"}}}, "uses that name"),
    ],
)
def test_a_plan_that_cannot_be_served_is_refused_when_read(keys, words):
    with pytest.raises(InputError, match=words):
        plan(**keys)


def test_an_empty_table_changes_the_hash_and_the_order_of_a_vocabulary_does_not():
    assert plan().plan_hash != plan(codes=None).plan_hash
    first, second = (plan(codes={"vocabulary": list(each)}) for each in ("ab", "ba"))
    assert first.plan_hash == second.plan_hash
