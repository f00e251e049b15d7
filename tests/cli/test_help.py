import subprocess
import sys

import pytest
import typer.main

from causalrff import __version__
from causalrff.cli.app import app

GROUPS = [
    name for name, c in typer.main.get_command(app).commands.items() if hasattr(c, "commands")
]


@pytest.mark.parametrize("command", [[], ["simulate"], ["site", "run"]])
def test_help_loads_no_heavy_library(command):
    asked = [sys.executable, "-X", "importtime", "-m", "causalrff", *command, "--help"]
    shown = subprocess.run(asked, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in shown.stderr.splitlines()}
    assert "Usage: causalrff" in shown.stdout and "typer" in loaded
    assert not loaded & {"numpy", "scipy", "polars", "grpc", "cryptography"}


@pytest.mark.parametrize("group", [[], *([name] for name in GROUPS)])
def test_no_command_s_summary_is_cut_short(cli, monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in cli(*group, "--help").partition("Commands:")[2]


def test_the_release_can_be_asked_for(cli):
    assert cli("--version") == f"causalrff {__version__}\n"
