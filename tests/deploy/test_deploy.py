import io
import json
import os
import secrets
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.server.service import tiny
from tests.server.service.tutorial import ROOT, simulated

HOSPITALS = ("north", "south", "east")
# A base of its own making, so that the test needs no registry.
ENVIRONMENT = {"BASE_IMAGE": "debootstrap", "PYTHON": sys.executable} | dict(os.environ)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["causalrff-coordinator.service", "causalrff-site.service"])
def test_a_systemd_unit_is_valid_and_hardened(tmp_path, name):
    text = (ROOT / "deploy/systemd" / name).read_text()
    unit = tmp_path / name
    unit.write_text(text.replace("/opt/causalrff/bin", str(Path(sys.executable).parent)))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and name not in checked.stderr, checked.stderr
    # An exposure of 2.0 at most, where a unit with no hardening has about 9.5.
    exposure = ["systemd-analyze", "security", "--offline=true", "--threshold=20", unit]
    subprocess.run(exposure, check=True)


@pytest.fixture(scope="module")
def engine():
    import docker

    subprocess.run([ROOT / "deploy/build-image.sh"], env=ENVIRONMENT, check=True)
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def containers(engine):
    """The demo's containers by service, as they begin to enrol."""
    project = f"causalrff-test-{secrets.token_hex(4)}"
    compose = [ROOT / "deploy/compose.sh", "--project-name", project]
    try:
        subprocess.run([*compose, "up", "--detach"], check=True)
        label = {"label": f"com.docker.compose.project={project}"}
        found = engine.containers.list(all=True, filters=label)
        yield {each.labels["com.docker.compose.service"]: each for each in found}
    finally:
        subprocess.run([*compose, "logs", "--no-color"], check=False)
        subprocess.run([*compose, "down", "--volumes", "--timeout", "1"], check=True)


def networks(container):
    return set(container.attrs["NetworkSettings"]["Networks"])


def read_file(container, path):
    chunks, _ = container.get_archive(path)
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        return archive.extractfile(Path(path).name).read()


@pytest.mark.container
@pytest.mark.timeout(1500)
def test_the_compose_demo_outlives_a_cut_hospital_and_a_killed_coordinator(engine, containers):
    hub, north, analyst = (containers[name] for name in ("coordinator", "north", "analyst"))
    own = [networks(containers[name]) for name in HOSPITALS]
    assert [len(each) for each in own] == [1, 1, 1] and len(set.union(*own)) == 3
    for name in HOSPITALS:
        data = [m for m in containers[name].attrs["Mounts"] if m["Destination"].startswith("/data")]
        assert data and all(not m["RW"] and Path(m["Source"]).stem == name for m in data)

    with closing(hub.logs(stream=True, follow=True)) as log:
        begun = (line for line in log if b"stage begun" in line)
        next(begun), next(begun)
        north.pause()  # cutting it off takes a moment, in which the study could end
    line = engine.networks.get(*networks(north))
    line.disconnect(north)
    north.unpause()
    hub.kill()
    hub.wait()
    assert b"run ended" not in hub.logs()
    hub.start()

    def status():
        return hub.exec_run("causalrff coordinator status coordinator").output

    tiny.until(lambda: b'Waiting for "north": it is not connected' in status())
    assert hub.exec_run("id -u").output.strip() == b"10001"
    line.connect(north)

    assert analyst.wait(timeout=400)["StatusCode"] == 0
    results = json.loads(read_file(analyst, "/var/lib/causalrff/result/results.json"))
    tiny.assert_same(results, simulated())
    assert b"run resumed" in hub.logs()
    tiny.until(lambda: north.exec_run(["sh", "-c", "ls site/results/*/model.npz"]).exit_code == 0)
    assert b"intact" in north.exec_run("causalrff site audit site").output


@pytest.mark.container
@pytest.mark.timeout(1500)
def test_the_demo_script_prints_the_result_keeps_it_and_cleans_up(engine, tmp_path):
    command = [ROOT / "deploy/compose-demo.sh", tmp_path / "out"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as demo:
        printed = demo.stdout.read()
    assert demo.returncode == 0 and all(name in printed for name in HOSPITALS)
    assert (tmp_path / "out/report.html").exists()
    left = {"filters": {"label": f"com.docker.compose.project=causalrff-demo-{demo.pid}"}}
    assert engine.containers.list(all=True, **left) == []
    assert engine.volumes.list(**left) == engine.networks.list(**left) == []
    assert not [e for e in engine.images.get("causalrff").attrs["Config"]["Env"] if "PIP" in e]
