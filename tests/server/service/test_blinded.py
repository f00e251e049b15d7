import polars as pl
import pytest

import causalrff
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_study
from causalrff.proto.v1 import causalrff_pb2 as wire
from tests.server.service import tiny


@pytest.fixture
def plan(tmp_path):
    return tiny.write_study(tmp_path, name="blind", extra="blinded = true")


@pytest.fixture
def files(tmp_path):
    return {n: tiny.write_table(tmp_path / f"{n}.csv", tiny.patients(ord(n))) for n in "ab"}


def test_a_run_waits_at_its_diagnostics_through_restarts(network, plan, cli):
    study, lead, out = read_study(plan), ("--identity", network.root / "ana"), network.root / "out"
    run = network.submit(study)
    assert "cannot be unblinded" in cli("study", "unblind", run, *lead, status=2)
    network.approve("a", "b", study=study)
    network.start("a", "b")
    assert "Stopped at its diagnostics" in cli("study", "watch", *lead)
    assert all(entry.subject.startswith("blind_") for entry in network.entries("a", "replied"))

    network.stop("a", "b")
    network.stop_coordinator()
    network.start_coordinator()
    assert "blinded" in cli("study", "list", *lead)
    assert "study unblind" in cli("study", "results", *lead, "--out", out)
    assert {file.name for file in out.iterdir()} == {"diagnostics.json", "diagnostics.html"}
    seen = network.analyst.diagnostics(run)

    cli("study", "unblind", *lead)
    network.stop_coordinator()
    network.start_coordinator()
    network.folder.journal_file(run).write_bytes(b"damaged" * 999)  # so all is asked again
    network.start("a", "b")
    status = network.outcome(run)
    assert status.state == wire.FINISHED, status.problem
    assert "was unblinded" in " ".join(cli("study", "results", *lead, "--out", out).split())
    found = causalrff.load(out).results
    assert found.blinding.diagnostics == seen and found.blinding.unblinded >= seen.made
    assert found.blinding.unblinded_before is None
    assert found.effects == tiny.in_memory(network.study, network.files)[0].effects
    asked = [entry.subject.startswith("blind_") for entry in network.entries("a", "replied")]
    assert network.entries("a", "replied")[asked.index(False)].subject == "unblind"

    again = network.submit(study)
    cli("study", "watch", *lead)
    assert "Finished" in cli("study", "unblind", *lead, "--wait")
    assert network.analyst.results(again)[0].blinding.unblinded_before is not None


def test_simulate_takes_two_steps(plan, files, tmp_path, cli):
    sites = [word for name, file in files.items() for word in ("--site", f"{name}={file}")]
    command = "simulate", plan, *sites, "--out", tmp_path / "out"
    assert "has no diagnostics" in cli(*command, "--unblind", status=2)
    assert "no effect has been computed" in cli(*command)
    assert "Balance" in (tmp_path / "out/diagnostics.html").read_text()
    assert not (tmp_path / "out/results.json").exists()
    cli(*command, "--unblind")
    assert "The study was blinded" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("transport", ["memory", pytest.param("grpc", marks=pytest.mark.slow)])
def test_python_takes_two_steps_on_the_same_data(plan, files, transport):
    with pytest.raises(InputError, match="diagnose"):
        causalrff.simulate(plan, files)
    blinded = causalrff.diagnose(plan, files, transport=transport)
    assert blinded.unblind().results.blinding.diagnostics == blinded.diagnostics
    tiny.write_table(files["a"], tiny.patients(0))
    with pytest.raises(InputError, match="have changed"):
        blinded.unblind()


@pytest.mark.parametrize(
    "changes",
    [
        {'"measured"': '"latent"', 'id = "patient"': 'cluster = "patient"'},
        {'"drug"': '"drug"\nprobability = 0.5', 'id = "patient"': 'subgroups = ["sex"]'},
        {'"score"\ntype = "continuous"': '"died"\ntype = "survival"\ntime = "score"\nhorizon = 7'},
    ],
    ids=["latent", "trial", "survival"],
)
def test_any_kind_of_study_can_be_blinded(plan, files, tmp_path, changes):
    text = plan.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    plan.write_text(text)
    died = pl.Series("died", [1, 1, 0] * 20)
    frames = {site: pl.read_csv(file).with_columns(died) for site, file in files.items()}
    blinded = causalrff.diagnose(plan, frames)
    blinded.save(tmp_path / "out")
    found = blinded.unblind()
    plan.write_text(text.replace("blinded = true", ""))
    assert found.effects == causalrff.simulate(plan, frames).effects


def test_a_private_plan_cannot_be_blinded(tmp_path):
    extra = "blinded = true\nprivacy = { epsilon = 1, delta = 1e-6 }"
    with pytest.raises(InputError, match="no diagnostics"):
        read_study(tiny.write_study(tmp_path, extra=extra))
