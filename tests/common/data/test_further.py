"""Further outcomes in a plan, and in a site's file."""

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.client.site.plan_text import describe_plan
from causalrff.common.data import read_cohort
from causalrff.common.data.reader import Reader
from causalrff.common.data.summary import summarise
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_with_order

DEATH = {"column": "dead", "type": "survival", "start": "in", "end": "out", "horizon": 30}
FALL = {"name": "falls", "column": "fell", "type": "binary", "event": "Y", "no_event": "N"}
PLAN = {
    "name": "several",
    "confounding": "measured",
    "eligibility": {"age": {"min": 18}},
    "treatment": {"column": "drug"},
    "outcome": {"column": "score", "type": "continuous"},
    "secondary": [{"name": "early", **DEATH}, {"name": "late", **DEATH, "horizon": 60}],
    "negative_controls": [FALL],
    "covariates": {"age": {"type": "continuous"}},
    "model": {"frequencies": 8},
}
ROWS = """\
age,drug,score,dead,in,out,caduta
70,1,3.5,1,2024-01-01,2024-01-21,si
12,1,2.5,oops,2024-01-01,2024-01-02,si
50,0,,0,2024-01-01,2024-03-01,no
60,0,1.5,0,2024-01-01,,
"""


def study(**keys):
    return read_with_order(PLAN | keys)[0]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS)
    (tmp_path / "map.toml").write_text('[fell]\ncolumn = "caduta"\nvalues = {si = "Y", no = "N"}')
    return tmp_path / "rows.csv", tmp_path / "map.toml"


def test_each_is_read_from_the_kept_rows_by_the_sites_mapping(files):
    reader = Reader.for_cohort(files[0], study(), files[1])
    cohort = reader.cohort()
    falls, early, late = cohort.further
    np.testing.assert_equal(falls.outcome, [1, 0, np.nan])
    np.testing.assert_equal([early.outcome, late.time], [[1, 0, np.nan], [20, 60, np.nan]])
    text = summarise(reader, cohort)
    assert "caduta" in text
    assert "does not use" not in text
    assert all(name in describe_plan(study()) for name in ("fell", "dead", "60 days"))


def test_a_fault_in_one_names_its_column(files):
    with pytest.raises(InputError, match='"fell" is missing'):
        read_cohort(files[0], study())
    files[0].write_text(ROWS.replace("3.5,1", "3.5,7"))
    with pytest.raises(InputError, match='has 1 fault:\n  - column "dead"'):
        read_cohort(files[0], study(), files[1])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"confounding": "latent"}, 'secondary: "latent" models one outcome'),
        (
            {"privacy": {"epsilon": 1, "delta": 1e-6}},
            r"negative_controls: \[privacy\] has no budget",
        ),
        ({"negative_controls": [FALL | {"name": "Early"}]}, "names two outcomes"),
        ({"negative_controls": [FALL | {"column": "age"}]}, "only one part"),
        ({"negative_controls": [FALL | {"column": "dead"}]}, "would show the effect"),
        (
            {"blinded": True, "negative_controls": [DEATH | {"name": "x", "column": "fell"}]},
            'reads "out", which would show',
        ),
        ({"secondary": [DEATH]}, "name"),
        ({"secondary": [FALL | {"name": "x", "horizon": 3}]}, "horizon is for"),
    ],
)
def test_a_plan_that_cannot_be_served_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        study(**keys)


@pytest.mark.slow
def test_real_daemons_and_another_order_of_rows_give_the_same_effects():
    random = np.random.default_rng(0)

    def frame():
        days = np.datetime64("2024-01-01") + random.integers(1, 200, 200)
        columns = {name: random.integers(2, size=200) for name in ("drug", "dead", "score")}
        columns |= {"age": random.integers(20, 30, 200), "out": days.astype(str)}
        fell = random.choice(["Y", "N", ""], 200, p=[0.4, 0.58, 0.02])
        return pl.DataFrame(columns | {"fell": fell, "in": "2024-01-01", "id": np.arange(200)})

    plan, sites = PLAN | {"id": "id", "blinded": True}, {name: frame() for name in "abc"}
    plan |= {
        "benchmarks": ["age"],
        "analyses": [{"name": "x", "eligibility": {"age": {"min": 25}}}],
    }
    here = causalrff.diagnose(plan, sites).unblind().results
    turned = {name: rows.reverse() for name, rows in sites.items()}
    there = causalrff.diagnose(plan, turned, transport="grpc").unblind().results
    assert here.secondary[1].effect.std_error
    for key in ("secondary", "negative_controls", "analyses", "confounder_bounds"):
        assert getattr(here, key) == getattr(there, key) != []
