import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalrff
from causalrff.common.data import read_cohort
from causalrff.common.errors import InputError
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import CLEAN, TUTORIAL, assert_same, command, read, study, write

POOLED = (
    "site;drug;died;age;dose;smoker;ward\n"
    "UK;Y;1;70;0,5;1;3\n"
    "../../x;N;0;60;1,234;0;3\n"  # ambiguous at this site alone, but not in this file
    "uk ;;;;;;\n"
    "\n"
    "7.0;1;1;600;2;1;3\n"
    "UK;N;0;50;3;1;3\n"
)


def test_a_site_column_splits_the_rows_and_their_exclusions(tmp_path):
    mappings = {"7": write(tmp_path, "[age]\nscale = 0.1", "seven.toml")}
    sources = Sources.of_column(write(tmp_path, POOLED), "Site", mappings)
    assert sources.names == ("../../x", "7", "UK")
    cohorts = sources.cohorts(study())
    found = {name: (c.covariates[:, :2].tolist(), c.excluded) for name, c in cohorts.items()}
    assert found == {
        "../../x": ([[60, 1.234]], (0,)),
        "7": ([[60, 2]], (0,)),
        "UK": ([[70, 0.5], [50, 3]], (1,)),
    }
    for name, (path, mapping) in sources.files(tmp_path / "sites", study()).items():
        assert path.parent == tmp_path / "sites"
        assert_same(read_cohort(path, study(), mapping), cohorts[name])


def test_only_frames_are_written_and_only_the_studys_columns(tmp_path):
    path = write(tmp_path, CLEAN)
    frame = pl.read_csv(path).with_columns(surname=pl.lit("planted"))
    sources = Sources.of_sites({"file": str(path), "frame": frame})
    files = sources.files(tmp_path / "sites", study())
    assert files["file"] == (path, None)
    assert "surname" not in pl.read_parquet_schema(files["frame"][0])
    for cohort in [read_cohort(files["frame"][0], study()), *sources.cohorts(study()).values()]:
        assert_same(cohort, read(tmp_path, CLEAN))


def test_faults_name_the_users_own_file_and_line(tmp_path):
    sources = Sources.of_column(write(tmp_path, POOLED), "site")
    for attempt in (sources.cohorts, lambda plan: sources.files(tmp_path / "sites", plan)):
        with pytest.raises(InputError, match=r'(?s)data\.csv.*line 6: "600"'):
            attempt(study())


def test_every_sites_faults_come_at_once(tmp_path):
    sites = {"a": write(tmp_path, ""), "b": pl.DataFrame({"age": [1]})}
    with pytest.raises(InputError, match=r'(?s)data\.csv is empty.*frame of site "b" has'):
        Sources.of_sites(sites).cohorts(study())


def test_a_row_without_a_site_is_a_fault_unless_the_study_names_it(tmp_path):
    with pytest.raises(InputError, match=r"(?s)no site in 1 row.*line 5"):
        Sources.of_column(write(tmp_path, POOLED.replace("\n\n", "\n;Y;1;1;1;1;3\n")), "site")
    namibia = POOLED.replace("7.0;1;1;600", "NA;1;1;60")
    sources = Sources.of_column(write(tmp_path, namibia), "site")
    with pytest.raises(InputError, match='line 6: "NA"'):
        sources.cohorts(study())
    assert len(sources.cohorts(study(sites=sources.names))["NA"].outcome) == 1


@pytest.mark.parametrize("transport", ["memory", "grpc"])
def test_a_site_column_leaves_out_a_site_that_keeps_no_row_and_says_so(tmp_path, transport):
    north = pl.read_csv(TUTORIAL / "north.csv", null_values="NA").head(80)
    idle = north.head(2).with_columns(follow_up=None)
    pooled = pl.concat([north.with_columns(at=pl.lit("a")), idle.with_columns(at=pl.lit("b"))])
    pooled.write_csv(path := tmp_path / "pooled.csv")
    plan, options = TUTORIAL / "study.toml", ["--out", tmp_path / "out", "--transport", transport]
    assert command("simulate", plan, "--data", path, "--site-column", "at", *options) == 0
    results = causalrff.load(tmp_path / "out").results
    assert list(results.sites) == ["a"]
    assert '"b" (2 rows)' in {w.code: w.message for w in results.warnings}["empty_site"]
    with pytest.raises(InputError, match="no row is eligible"):
        causalrff.simulate(plan, {"a": north, "b": idle})


def test_two_sites_may_use_the_same_patient_number(tmp_path):
    text = "site,n,drug,died,age,dose,smoker,ward\na,1,Y,1,1,1,1,3\nb,1,Y,1,1,1,1,3\n"
    assert len(Sources.of_column(write(tmp_path, text), "site").cohorts(study(id="n"))) == 2


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda path: Sources.of_sites({}), "0 sites"),
        (lambda path: Sources.of_sites({" ": path}), "blank"),
        (lambda path: Sources.of_sites({"uk": path, "UK": path}), "two sites"),
        (lambda path: Sources.of_sites({"italy": path}, {"itly": path}), 'mean "italy"'),
        (lambda path: Sources.of_sites({"a": path, "b": str(path)}), "would count twice"),
        (lambda path: Sources.of_sites({7: path, "7": path}), "two sites"),
        (lambda path: Sources.of_sites({(7,): path}), "neither text nor a whole number"),
        (lambda path: Sources.of_sites(str(path)), "sites is a str. Give a dict"),
        (lambda path: Sources.of_sites([pl.DataFrame()]), "sites is a list. Give a dict"),
        (lambda path: Sources.of_sites({"a": path}, "a.toml"), "mappings is a str"),
        (lambda path: Sources.of_sites({"a": path}, {"a": {"age": {}}}), "is not a path"),
        (lambda path: Sources.of_column(path, "sites"), 'mean "site"'),
    ],
)
def test_faulty_names(tmp_path, make, phrase):
    with pytest.raises(InputError, match=phrase):
        make(write(tmp_path, POOLED))


def test_sites_can_go_by_number():
    north = pd.read_csv(TUTORIAL / "north.csv")
    sites = {np.int64(7): north[:250], 12: north[250:].astype({"creatinine": "Sparse[float]"})}
    model = causalrff.simulate(TUTORIAL / "study.toml", sites).model
    assert model.sites == ("12", "7")
    np.testing.assert_array_equal(model.effect(north, site=7), model.effect(north, site="7"))
