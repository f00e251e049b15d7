"""The package as a user gets it: installed away from the checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_demo(command, folder):
    done = subprocess.run(
        [command, "demo", "--out", "demo"], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    truth, crude, ours = map(float, done.stdout.splitlines()[-1].split()[1:])
    assert abs(ours - truth) < 0.1 * abs(crude - truth)
    transfer = json.loads((folder / "demo" / "results.json").read_text())["transfer"]
    east = dict(zip(transfer["sites"], transfer["factors"][0], strict=True))
    assert min(east["north"], east["south"]) > 0.5 > east["west"]
    assert (folder / "demo" / "report.html").stat().st_size


def test_the_demo_finds_the_hidden_effect_and_the_unlike_hospital(tmp_path):
    run_demo(Path(sys.executable).with_name("causalrff"), tmp_path)


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # `build` makes the wheel from the sdist, so this tries both.
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env", with_pip=True)
    pip, command = tmp_path / "env/bin/pip", tmp_path / "env/bin/causalrff"
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        pins = ["-c", ROOT / "requirements/runtime.txt"]
        subprocess.run([pip, "install", "--quiet", *pins, source], check=True)
        run_demo(command, tmp_path)
        subprocess.run([pip, "uninstall", "--quiet", "--yes", "causalrff"], check=True)
