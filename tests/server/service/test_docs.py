import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main

from causalrff.cli.app import app
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.blind import FURTHER_QUERIES
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.further.analyses import ANALYSES
from causalrff.common.queries.scoring.strength import STRENGTH
from causalrff.common.study.plan import read_study
from causalrff.proto.codes import ENDINGS, PAUSES
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.metrics import Metrics
from tests.server.service import tiny
from tests.server.service.tutorial import ROOT, simulated


def page(name):
    return (ROOT / "docs" / name).read_text()


def shell_blocks(name):
    return "".join(re.findall(r"```sh\n(.*?)```", page(name), re.DOTALL))


@pytest.mark.slow
def test_the_first_federation_runs_as_written(tmp_path):
    """But for its port, which something else on this machine may hold."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = shell_blocks("first-federation.md").replace("7443", str(tiny.free_port()))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-euc", f"{script}\nwait"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        start_new_session=True,
    ) as shell:
        try:
            assert shell.wait(400) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    folder = tmp_path / "out/first"
    tiny.assert_same(json.loads((folder / "result/results.json").read_text()), simulated())
    assert (folder / "result/report.html").exists()
    assert "effect_high" in (folder / "effects.csv").read_text().splitlines()[0]


@pytest.mark.parametrize("name", ["operator.md", "site-steward.md"])
def test_the_commands_on_a_reference_page_exist_with_those_options(name):
    lines = re.findall(r"causalrff ((?:coordinator|identity|site) .*)", shell_blocks(name))
    assert len(lines) >= 8
    for group, command, *arguments in map(shlex.split, lines):
        found = typer.main.get_command(app).commands[group].commands[command]
        found.make_context(command, arguments)


def test_every_code_and_metric_is_documented():
    assert {*PAUSES, *ENDINGS, wire.READY, wire.CODE_UNSPECIFIED} == set(wire.Code.values())
    for code in {*PAUSES, *ENDINGS} - {wire.ABSENT}:
        assert f"`{wire.Code.Name(code)}`" in page("site-steward.md")
    for metric in Metrics().registry.collect():
        if metric.name.startswith("causalrff_"):
            assert f"`{metric.name.removeprefix('causalrff_')}" in page("operator.md")


def test_the_wire_page_lists_the_queries_of_a_whole_protocol():
    assert all(
        f"| `{query.name}` | 1 | the study |" in page("wire.md")
        for query in (*FURTHER_QUERIES, STRENGTH, ANALYSES)
    )


@pytest.mark.parametrize("name", ["latent", "private", "survival"])
def test_the_wire_page_lists_every_query_under_its_kind(name):
    own, summed, private = page("wire.md").split("\n## ")[2:5]
    path = f"tests/released/format1/studies/{name}.toml"
    study = read_study(ROOT / ("examples/tutorial/admissions.toml" if name == "survival" else path))
    for query in queries_for(study).values():
        section = private if study.privacy else summed if isinstance(query, SummedQuery) else own
        assert f"| `{query.name}` | {query.max_rounds} |" in section
