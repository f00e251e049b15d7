"""Daemons whose codes are in a file, or in a database."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_study
from causalrff.proto.v1 import causalrff_pb2 as wire
from tests.common.data.clinic import command
from tests.server.service import tiny


def codes_of(site):
    """One code goes with a high score, and the others with nothing."""
    rows, random = tiny.patients(ord(site)), np.random.default_rng(ord(site))
    left = np.array([float(r[4]) - 0.1 * float(r[1]) - 2 * int(r[3]) for r in rows])
    has = np.column_stack([left > np.median(left), random.random((len(rows), 3)) < 0.5])
    return [(rows[row][0], f"0{code}.0") for row, code in np.argwhere(has)]


@pytest.fixture
def plan(network, tmp_path):
    """Site "a" has a database, and "b" has files."""
    with closing(sqlite3.connect(tmp_path / "ward.db")) as db, db:
        db.execute("CREATE TABLE t (patient, age real, sex, drug int, score real)")
        db.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", tiny.patients(ord("a")))
        db.execute("CREATE TABLE c (patient, code)")
        db.executemany("INSERT INTO c VALUES (?, ?)", codes_of("a"))
    for table in "tc":
        (tmp_path / f"{table}.sql").write_text(f"SELECT * FROM {table} ORDER BY random()")
    (tmp_path / "a" / "site.toml").unlink()
    source = "--database", f"sqlite:///{tmp_path}/ward.db", "--query", tmp_path / "t.sql"
    assert (
        command("site", "init", tmp_path / "a", *source, "--codes-query", tmp_path / "c.sql") == 0
    )
    for site in "ab":
        pl.DataFrame(codes_of(site), ["patient", "code"], orient="row").write_csv(
            tmp_path / f"{site}-codes.csv"
        )
    return tiny.write_study(tmp_path, extra="[codes]")


def name_codes(network):
    with (network.root / "b" / "site.toml").open("a") as settings:
        settings.write('codes = "../b-codes.csv"\n')


def test_a_run_keeps_its_codes_and_their_choice_through_a_restart(network, plan, hold, tmp_path):
    name_codes(network)
    network.study = read_study(plan)
    run = network.begin()
    hold.wait()
    with closing(sqlite3.connect(tmp_path / "ward.db")) as db, db:
        db.execute("DELETE FROM c")
    network.stop("a", "b")
    hold.release()
    network.start("a", "b")
    assert network.outcome(run).state == wire.FINISHED
    codes = {site: tmp_path / f"{site}-codes.csv" for site in "ab"}
    expected = causalrff.simulate(plan, network.files, codes=codes, transcript=tmp_path / "heard")
    assert network.analyst.results(run)[0] == expected.results
    _, model = tiny.until(lambda: network.saved.get("b"))
    assert model.codes == ("00.0",)
    assert np.isfinite(model.effect(network.files["b"], "b", codes=codes["b"])).all()


def test_an_approval_covers_the_codes_only_of_a_plan_that_reads_them(network, plan, tmp_path):
    site, study = network.sites["b"], read_study(plan)
    with pytest.raises(InputError, match='codes = "FILE"'):
        network.approve("b", study=study)
    plain = site.fingerprint(network.study)
    name_codes(network)
    network.approve("b", study=study)
    with (tmp_path / "b-codes.csv").open("a") as file:
        file.write("P98-0,new\n")
    network.start("b")
    network.awaiting(network.submit(study), "b", wire.APPROVAL_OUTDATED)
    assert site.fingerprint(network.study) == plain
