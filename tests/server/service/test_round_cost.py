"""What a round may cost, in things that can be counted. `make speed` has the times."""

from collections import Counter

from causalrff.client.site.participation import Participation
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.journal import Journal
from causalrff.server.service.links import Link
from tests.server.service import tiny

NORMAL = 1  # SQLite's `synchronous`, under which a commit to its log does not wait for the disk


def test_a_round_is_one_small_message_to_a_site_and_one_wait_for_its_disk(network, monkeypatch):
    sent, statements, journal_modes = [], [], set()
    send, answer, total = Link.send, Participation.answer, Journal.total

    def sending(link, message):
        if link.site == "a" and not (parsed := wire.ToSite.FromString(message)).HasField("ping"):
            sent.append((parsed.request.query, len(message)))
        send(link, message)

    def answering(part, request, *rest):
        connection, seen = part._folder.database._connection, Counter()
        connection.set_trace_callback(lambda statement: seen.update(statement.split()[:1]))
        reply = answer(part, request, *rest)
        connection.set_trace_callback(None)
        if (part._site, request.query) == ("a", tiny.MIDWAY):
            statements.append(seen)
        return reply

    def adding(journal, query, requests):
        journal_modes.add(journal._database.row("PRAGMA synchronous")[0])
        return total(journal, query, requests)

    monkeypatch.setattr(Link, "send", sending)
    monkeypatch.setattr(Participation, "answer", answering)
    monkeypatch.setattr(Journal, "total", adding)
    assert network.outcome(network.begin()).state == wire.FINISHED

    # The first round of a stage also brings the records that it builds on, and commits to them.
    _, first, *_, last = (at for at, (query, _) in enumerate(sent) if query == tiny.MIDWAY)
    later = sent[first : last + 1]
    assert len(later) == len(statements) - 1 > 2
    assert max(size for _, size in later) < 500
    for seen in statements[1:]:
        del seen["SELECT"]
        assert seen == {"BEGIN": 1, "INSERT": 1, "COMMIT": 1}
    assert journal_modes == {NORMAL}
