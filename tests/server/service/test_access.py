"""Who is turned away, and in what words. After each refusal the service must still serve."""

import shutil
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from causalrff.client.analyst.calls import Analyst
from causalrff.client.transport import identity
from causalrff.common.errors import InputError, RunError
from causalrff.common.storage import keys
from causalrff.proto import channels
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc
from causalrff.server.pki.authority import Authority
from tests.server.service import tiny
from tests.server.service.harness import MockSite, channel

Code = grpc.StatusCode
VERSION = ((channels.PROTOCOL_KEY, channels.PROTOCOL),)


@pytest.fixture(autouse=True)
def still_serving(network):
    yield
    network.folder.renew()
    assert Analyst(network.enrol("bystander", "analyst")).runs() == []


def refusal(opened, metadata=VERSION):
    with pytest.raises(grpc.RpcError) as caught:
        list(rpc.StudiesStub(opened).List(wire.Empty(), metadata=metadata, timeout=60))
    return caught.value.code()


def dial(network, pair=None):
    credentials = grpc.ssl_channel_credentials(
        network.folder.authority_file.read_bytes(), pair, pair
    )
    options = channels.client_options(None)
    return grpc.secure_channel(f"127.0.0.1:{network.port}", credentials, options)


def pair_from(authority):
    key = keys.new_key()
    certificate = authority.certify_member("ana", "analyst", key.public_key())
    return keys.key_pem(key) + certificate.public_bytes(keys.PEM)


def reissue(network, name, role, days):
    request = identity.make_request(network.root / name, network.folder.invite(name, role))
    _, issued = network.folder.members.enrol(request.read_bytes(), network.folder.authority(), days)
    identity.install(network.root / name, issued)


def test_no_certificate_and_no_tls(network):
    with dial(network) as opened:
        assert refusal(opened) is Code.UNAVAILABLE
    with grpc.insecure_channel(f"127.0.0.1:{network.port}", channels.client_options(None)) as plain:
        assert refusal(plain) is Code.UNAVAILABLE


def test_a_certificate_from_a_foreign_authority(network):
    (network.root / "ana/identity.pem").write_bytes(pair_from(Authority.create()))
    with pytest.raises(RunError, match="unknown authority"):
        Analyst(network.root / "ana").runs()


def test_a_signed_certificate_that_is_not_on_the_allowlist(network):
    with dial(network, pair_from(network.folder.authority())) as opened:
        assert refusal(opened) is Code.UNAUTHENTICATED


def test_an_expired_certificate(network):
    reissue(network, "ana", "analyst", days=-0.5)
    with dial(network, (network.root / "ana/identity.pem").read_bytes()) as opened:
        assert refusal(opened) is Code.UNAVAILABLE
    with pytest.raises(InputError, match="certificate expired on"):
        Analyst(network.root / "ana")


def test_expiry_cuts_a_live_stream(network):
    ended = network.start("a")
    tiny.until(lambda: "a" in network.coordinator.links)
    network.folder.database.rows(
        "UPDATE certificates SET expires = ? WHERE name = 'a'", time.time()
    )
    assert "is expired" in str(ended.result(60))


def test_revoking_cuts_a_live_stream_and_the_site_can_return_by_a_new_invite(network, hold, cli):
    network.approve("a", "b")
    ended, run = network.start("b", "a"), network.submit()
    hold.wait()
    cli("coordinator", "revoke", network.folder.path, "a")
    assert "is revoked" in str(ended.result(60))
    assert "revoked" in network.awaiting(run, "a", wire.ABSENT).awaited[0].reason
    hold.release()
    tiny.until(lambda: network.entries("a", "replied")[-1].subject == tiny.MIDWAY)
    network.enrol("a", "site")
    network.start("a")
    network.assert_finishes(run)


def test_revoking_cuts_an_analyst_s_watch(network):
    statuses = network.analyst.watch(network.submit(), pytest.fail)
    next(statuses)
    network.folder.members.revoke("ana")
    with pytest.raises(RunError, match="is revoked"):
        list(statuses)


def test_a_site_cannot_act_as_an_analyst_nor_an_analyst_as_a_site(network):
    with channel(network.root / "a", "site") as (opened, metadata):
        assert refusal(opened, metadata) is Code.PERMISSION_DENIED
    with channel(network.root / "ana", "analyst") as line:
        assert MockSite(*line, "ana").verdict()[0] is Code.PERMISSION_DENIED


def test_a_site_cannot_act_as_another(network):
    network.redirect("b", name="a")
    assert "speaks for no other site" in str(network.start("b").result(60))


def test_a_site_cannot_speak_in_a_run_that_is_not_its_own(network):
    alone = tiny.study(network.root, ["a"])
    run = network.submit(alone)
    with channel(network.root / "b", "site") as line:
        outsider = MockSite(*line, "b")
        outsider.receive("ping")
        outsider.send(run=run, standing=wire.Standing(code=wire.WITHDRAWN))
        outsider.send(run=run, reply=wire.Reply(ticket=1))
        network.approve("a", study=alone)
        network.start("a")
        network.assert_finishes(run, alone)


def test_an_analyst_has_no_say_over_another_s_run(network):
    run, other = network.submit(), Analyst(network.enrol("bob", "analyst"))
    assert other.runs() == []
    for call in (other.status, other.cancel, other.results):
        with pytest.raises(InputError, match="you have no run"):
            call(run)


def test_health_checks_are_for_members(network):
    with channel(network.root / "ana", "analyst") as (opened, _):
        check = health_pb2_grpc.HealthStub(opened).Check
        assert (
            check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
        )
        network.folder.members.revoke("ana")
        with pytest.raises(grpc.RpcError, match="revoked"):
            check(health_pb2.HealthCheckRequest())


def test_a_second_daemon_gets_a_clear_answer_and_the_first_goes_on(network):
    shutil.copytree(
        network.root / "a", network.root / "copy", ignore=shutil.ignore_patterns("*.db*")
    )
    first = network.start("a")
    link = tiny.until(lambda: network.coordinator.links.get("a"))
    assert "another daemon is already connected" in str(network.start("copy").result(60))
    assert not first.done() and network.coordinator.links["a"] is link
    (network.root / "same").symlink_to(network.root / "a")
    assert "another daemon is already running" in str(network.start("same").result(60))


def test_renewed_certificates_are_used_without_a_restart(network, cli, logged):
    reissue(network, "a", "site", days=10)
    network.start("a")
    old = tiny.until(lambda: network.coordinator.links.get("a")).member
    assert logged("certificate expires on")
    reissue(network, "a", "site", days=365)
    expire = "UPDATE certificates SET expires = 0 WHERE fingerprint = ?"
    network.folder.database.rows(expire, old.fingerprint)
    tiny.until(lambda: (link := network.coordinator.links.get("a")) and link.member != old)

    network.folder.renew(days=-0.5)
    with pytest.raises(RunError, match="coordinator's certificate has expired"):
        network.analyst.runs()
    cli("coordinator", "renew", network.folder.path)
    assert network.analyst.runs() == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: {"host": "localhost"}, "wrong host name"),
        (lambda: {"port": tiny.free_port()}, "cannot reach"),
        (
            lambda: {"authority": Authority.create().certificate.public_bytes(keys.PEM).decode()},
            "unknown authority: 127.0.0.1",
        ),
    ],
)
def test_a_failed_connection_names_its_cause(network, cli, logged, change, words):
    for name in ("ana", "a"):
        network.redirect(name, **change())
    assert words in cli("study", "list", "--identity", network.root / "ana", status=1)
    network.start("a")
    tiny.until(lambda: logged(words))


@pytest.mark.parametrize(
    ("protocol", "told", "shown"),
    [
        ("1", "Upgrade this installation", "older release, and must upgrade"),  # as 0.1.0 sends it
        ("3", "Ask its operator to upgrade", "the coordinator must upgrade"),
    ],
)
def test_a_version_mismatch_says_who_must_upgrade(network, monkeypatch, protocol, told, shown):
    network.approve("a", "b")
    run = network.submit()
    with monkeypatch.context() as patch:
        patch.setattr(channels, "PROTOCOL", protocol)
        assert told in str(network.start("a").result(60))
        with pytest.raises(RunError, match=f"version mismatch.*{told}"):
            Analyst(network.root / "ana").runs()
    assert shown in network.awaiting(run, "a", wire.ABSENT).awaited[0].reason
    network.start("a", "b")
    network.assert_finishes(run)


def test_a_renewal_that_cannot_be_read_at_first_is_tried_again(network, logged, monkeypatch):
    def unreadable(path):
        raise InputError(f"{path} cannot be read: Too many open files.")

    network.folder.renew(days=-0.5)
    with monkeypatch.context() as patch:
        patch.setattr(keys, "read_key", unreadable)
        assert network.analyst.runs() == []
    assert logged("cannot load the renewed certificate")
    with pytest.raises(RunError, match="coordinator's certificate has expired"):
        network.analyst.runs()
