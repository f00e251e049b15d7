import json
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from cryptography import x509

from causalrff.common.storage import keys
from causalrff.server.pki import members
from causalrff.server.service.folder import CoordinatorFolder


@pytest.fixture
def invited(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("coordinator", "init", "hub", "--host", "127.0.0.1")
    cli("coordinator", "invite", "hub", "uk", "--role", "site", "--out", "uk.invite")
    cli("identity", "request", "uk", "--invite", "uk.invite")
    return tmp_path


def enrol(cli, folder="uk", out="uk.crt", status=0):
    return cli("coordinator", "enrol", "hub", f"{folder}/request.csr", "--out", out, status=status)


def edit_invite(folder, change):
    invite = json.loads((folder / "uk.invite").read_text())
    change(invite)
    (folder / "edited.invite").write_text(json.dumps(invite))


def test_keys_and_secrets_are_private_and_stay_where_they_were_made(cli, invited):
    def holders():
        files = [path for path in invited.rglob("*") if path.is_file()]
        found = [path for path in files if b"PRIVATE KEY" in path.read_bytes()]
        secrets = [*found, invited / "uk.invite", invited / "hub/coordinator.db"]
        assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
        return {str(path.relative_to(invited)) for path in found}

    own = {"hub/authority.key", "hub/coordinator.pem"}
    assert holders() == {*own, "uk/request.key"}
    enrol(cli)
    cli("identity", "install", "uk", "uk.crt")
    assert holders() == {*own, "uk/identity.pem"}


def test_an_invite_is_private_even_in_place_of_a_public_file(cli, invited):
    (invited / "uk.invite").chmod(0o644)
    cli("coordinator", "invite", "hub", "uk", "--role", "site", "--out", "uk.invite")
    assert stat.S_IMODE((invited / "uk.invite").stat().st_mode) == 0o600


def test_installing_a_certificate_twice_does_no_harm(cli, invited):
    enrol(cli)
    first, second = (cli("identity", "install", "uk", "uk.crt") for _ in range(2))
    assert first == second


def test_the_name_and_role_come_from_the_operator_s_invite(cli, invited):
    edit_invite(invited, lambda invite: invite["membership"].update(name="italy", role="analyst"))
    cli("identity", "request", "other", "--invite", "edited.invite")
    enrol(cli, "other")
    subject = x509.load_pem_x509_certificate((invited / "uk.crt").read_bytes()).subject
    assert subject.rfc4514_string() == "CN=uk,OU=site"


def test_an_invite_is_good_once(cli, invited):
    enrol(cli)
    cli("identity", "request", "second", "--invite", "uk.invite")
    assert "already used" in enrol(cli, "second", "second.crt", status=2)
    assert not (invited / "second.crt").exists()


def test_a_request_needs_the_invite_s_secret(cli, invited):
    edit_invite(invited, lambda invite: invite.update(secret="0" * 64))
    cli("identity", "request", "other", "--invite", "edited.invite")
    assert "matches no invite" in enrol(cli, "other", status=2)


def test_a_revoked_or_old_invite_is_refused(cli, invited, monkeypatch):
    later = time.time() + (members.INVITE_DAYS + 1) * keys.DAY
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        assert "has expired" in enrol(cli, status=2)
    cli("coordinator", "revoke", "hub", "uk")
    assert "revoked" in enrol(cli, status=2)


def test_an_invite_is_not_spent_if_the_certificate_cannot_be_written(cli, invited):
    assert "cannot be written" in enrol(cli, out="nowhere/uk.crt", status=2)
    enrol(cli)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("coordinator init hub --host 127.0.0.1", "already holds"),
        ("coordinator init new --host https://hub:1", "not a host name"),
        ("coordinator init new --host 0.0.0.0", "nobody can dial"),
        ("coordinator init uk.invite --host 127.0.0.1", "a file is in the way"),
        ("identity request uk.invite/x --invite uk.invite", "a file is in the way"),
        ("site init uk.invite --data uk.invite", "a file is in the way"),
        ("coordinator status uk", "not a coordinator's folder"),
        ("coordinator invite hub UK --role site --out x", "already the name"),
        ("coordinator invite hub uk --role analyst --out x", "already the name"),
        ("coordinator invite hub it --role site --out hub/authority.key", "own files"),
        ("coordinator enrol hub uk.invite --out x", "not a request.csr"),
        ("coordinator revoke hub ukk", 'Did you mean "uk"'),
        ("coordinator serve hub --listen 127.0.0.1:port", "HOST:PORT"),
        ("identity request x --invite uk/request.csr", "not an invite"),
        ("identity install uk uk.invite", "not a certificate"),
        ("identity install uk hub/authority.pem", "another key"),
        ("site init x --data absent.csv", "not a file"),
        ("site run hub", "not a site's folder"),
        ("study list --identity uk", "holds no identity"),
    ],
)
def test_a_mistake_is_put_into_words(cli, invited, command, words):
    assert words in cli(*command.split(), status=2)


def test_a_newer_format_is_refused(cli, invited):
    edit_invite(invited, lambda invite: invite.update(format=2))
    assert "newer" in cli("identity", "request", "x", "--invite", "edited.invite", status=2)
    with closing(sqlite3.connect("hub/coordinator.db")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "newer" in cli("coordinator", "status", "hub", status=2)


@pytest.mark.parametrize(("days", "warnings"), [(29, 2), (31, 0)])
def test_certificates_warn_thirty_days_ahead(cli, invited, days, warnings):
    hub = CoordinatorFolder(invited / "hub")
    hub.members.enrol((invited / "uk/request.csr").read_bytes(), hub.authority(), days)
    hub.renew(days)
    assert cli("coordinator", "status", "hub").count("Warning:") == warnings
