import re
import subprocess
import sys

from threadpoolctl import threadpool_info, threadpool_limits

from tests.server.service import tiny
from tests.server.service.tutorial import ROOT


def test_a_reply_that_outlasts_the_daemon_is_still_computed_on_one_thread(network):
    """More threads round sums differently, and that reply is what the restarted daemon sends."""
    with threadpool_limits(2):
        network.start("a")
        tiny.until(lambda: "a" in network.coordinator.links)
        network.stop("a")
        assert {library["num_threads"] for library in threadpool_info()} == {1}


def test_a_revoked_daemon_exits_with_the_status_that_systemd_does_not_restart(network):
    network.folder.members.revoke("a")
    command = [sys.executable, "-m", "causalrff", "site", "run", network.root / "a"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=90)
    unit = (ROOT / "deploy/systemd/causalrff-site.service").read_text()
    assert "is revoked" in ended.stderr
    assert re.findall("RestartPreventExitStatus=(.*)", unit) == [str(ended.returncode)]
