import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.catalogue import queries_for
from causalrff.simulation.memory import MemoryFederation
from tests.server.service import tiny


@pytest.fixture
def files(tmp_path):
    return {n: tiny.write_table(tmp_path / f"{n}.csv", tiny.patients(ord(n))) for n in "abc"}


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def test_it_has_a_line_for_every_own_reply_and_every_total(tmp_path, files, monkeypatch, cli):
    asked, ask = [], MemoryFederation.ask

    def asking(federation, query, requests):
        asked.extend((query.name, site) for site in requests)
        return ask(federation, query, requests)

    monkeypatch.setattr(MemoryFederation, "ask", asking)
    sites = [word for name, file in files.items() for word in ("--site", f"{name}={file}")]
    study, file, out = tiny.write_study(tmp_path, "abc"), tmp_path / "heard.jsonl", tmp_path / "out"
    assert str(file) in cli("simulate", study, *sites, "--out", out, "--transcript", file)

    heard, queries = lines(file), queries_for(tiny.study(tmp_path, "abc"))
    assert sorted((line["query"], site) for line in heard for site in line["sites"]) == sorted(
        asked
    )
    assert [line["sites"] for line in heard[:4]] == [["a"], ["b"], ["c"], ["a", "b", "c"]]
    for line in heard:
        assert list(line) == ["query", "sites", "values"]
        assert all(np.isfinite(values).all() for values in line["values"].values())
        assert isinstance(queries[line["query"]], SummedQuery) or len(line["sites"]) == 1
    assert causalrff.load(out).results.min_cell == Policy().min_cell


def test_a_real_coordinator_hears_the_same(tmp_path, files):
    for transport in ("memory", "grpc"):
        study = tiny.write_study(tmp_path, "abc")
        causalrff.simulate(study, files, transport=transport, transcript=tmp_path / transport)
    assert lines(tmp_path / "grpc") == lines(tmp_path / "memory") != []


def test_the_default_policy_applies_unless_another_is_given(tmp_path, files):
    tiny.write_table(files["a"], tiny.patients(1, 49))
    study, policy = tiny.write_study(tmp_path, "abc"), tmp_path / "policy.toml"
    with pytest.raises(InputError, match="min_rows is 50"):
        causalrff.simulate(study, files, transcript=tmp_path / "heard")
    policy.write_text("min_rows = 40\nmin_cell = 7")
    result = causalrff.simulate(study, files, transcript=tmp_path / "heard", policy=policy)
    assert result.results.min_cell == 7


def test_a_path_that_cannot_be_written_is_named_before_the_study_runs(tmp_path, files, monkeypatch):
    monkeypatch.setattr(MemoryFederation, "ask", pytest.fail)
    with pytest.raises(OSError, match="nowhere"):
        causalrff.simulate(
            tiny.write_study(tmp_path, "abc"), files, transcript=tmp_path / "nowhere/t"
        )


@pytest.mark.slow
def test_a_survival_study_gives_the_same_over_grpc(tmp_path):
    tutorial = Path(__file__).parents[2] / "examples" / "tutorial"
    table, files = pl.read_csv(tutorial / "admissions.csv"), {}
    for (clinic,), rows in table.partition_by("clinic", as_dict=True).items():
        rows.write_csv(files.setdefault(clinic, tmp_path / f"{clinic}.csv"))
    memory, grpc = (
        causalrff.simulate(
            tutorial / "admissions.toml", files, transport=way, transcript=tmp_path / way
        )
        for way in ("memory", "grpc")
    )
    assert grpc.results.survival == memory.results.survival
    effects = [each.model.effect(table[:9], "east", at=200).tolist() for each in (memory, grpc)]
    assert effects[0] == effects[1]
