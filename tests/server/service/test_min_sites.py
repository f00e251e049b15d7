import pytest

import causalrff
from causalrff.cli.run_text import describe_run
from causalrff.client.site.participation import Participation
from causalrff.client.site.plan_text import describe_plan
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError
from causalrff.common.study.plan import read_study
from causalrff.proto.contexts import HeldContexts
from causalrff.proto.plans import plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire
from tests.server.service import tiny


def plan(network, extra="min_sites = 2", sites="abc"):
    for name in set(sites) - set(network.sites):
        network.add_site(name)
    return tiny.study(network.root, sites, name="some", extra=extra)


def test_a_run_goes_on_without_a_site_that_declines_and_names_it(network, cli):
    study = plan(network)
    network.approve("b", "c", study=study)
    network.sites["a"].consent.withdraw(study)
    network.start("a", "b", "c")
    status = network.outcome(run := network.submit(study))
    assert status.state == wire.FINISHED, status.problem
    lead = "--identity", network.root / "ana"
    assert 'Without "a": its steward withdrew' in cli("study", "status", *lead)

    cli("study", "results", *lead, "--out", network.root / "out")
    found = causalrff.load(network.root / "out")
    files = {name: network.files[name] for name in "bc"}
    expected = tiny.in_memory(network.study, files, Policy())[0]
    assert (found.effects, found.site_effects) == (expected.effects, expected.site_effects)
    assert found.results.manifest.plan_hash == found.results.study.plan_hash == study.plan_hash
    assert [(each.site, each.code) for each in found.results.left_out] == [("a", "withdrawn")]
    page = (network.root / "out/report.html").read_text()
    assert "2 of the plan&#39;s 3 sites" in page and "its steward withdrew" in page
    tiny.until(lambda: not any(map(network.folder.runs.untold, "abc")))
    assert network.saved.keys() == {"b", "c"} and not network.entries("a", "replied")
    assert {entry.summed_over for entry in network.entries("b", "replied")} == {1, 2}
    assert network.analyst.status(run).left_out


def test_after_the_first_request_a_withdrawal_stops_this_run_and_the_next(network, hold):
    study = plan(network, "min_sites = 1")
    network.approve("a", "b", study=study)
    network.start("a", "b")
    run = network.submit(study)
    waiting = tiny.until(lambda: len((s := network.analyst.status(run)).awaited) == 1 and s)
    assert "goes on without them" in describe_run(waiting)
    # A short deadline in the plan would also hold for each round, on a busy machine.
    remote = network.coordinator.runs[run].federation
    remote.deadline = 0
    network.loop.call_soon_threadsafe(remote._give_up)
    hold.wait()
    network.sites["b"].consent.withdraw(study)
    status = network.outcome(run)
    hold.release()
    assert "cannot go on without it" in status.problem
    assert [(each.site, each.code) for each in status.left_out] == [("c", wire.ABSENT)]
    network.stop_coordinator()
    network.start_coordinator()
    again = network.outcome(network.submit(study))
    assert "cannot go on without it" in again.problem and again.left_out == status.left_out


def test_a_run_fails_at_once_when_too_few_sites_are_left(network):
    study = plan(network)
    for name in "ab":
        network.sites[name].consent.withdraw(study)
    network.start("a", "b")
    assert "fewer sites than min_sites" in network.outcome(network.submit(study)).problem


def test_a_site_holds_every_run_of_a_plan_to_one_set_of_sites(network):
    def answers(study, run, absent):
        offer = wire.Offer(plan=plan_json(study))
        part = Participation(network.sites["a"], "a", str(run) * 12, offer, None)
        said = part.answer(wire.Request(query="census", absent=absent), HeldContexts(), {})
        assert said.standing.code in (wire.CODE_UNSPECIFIED, wire.BAD_REQUEST)
        return said.HasField("reply")

    study = plan(network)
    network.approve("a", study=study)
    network.approve("a")
    assert not answers(network.study, 0, [1])
    for run, absent in enumerate(([1, 2], [0], [3], [1, 1]), 1):
        assert not answers(study, run, absent)
    assert answers(study, 5, []) and answers(study, 6, [])
    assert not answers(study, 6, [2]) and not answers(study, 7, [2])
    assert "as few as 2" in describe_plan(study)


def test_a_rehearsal_leaves_out_what_its_policy_refuses(tmp_path):
    sizes, policy = {"a": 60, "b": 30}, tmp_path / "policy.toml"
    policy.touch()
    files = {n: tiny.write_table(tmp_path / f"{n}.csv", tiny.patients(1, sizes[n])) for n in sizes}
    found = causalrff.simulate(
        tiny.write_study(tmp_path, extra="min_sites = 1"), files, policy=policy
    )
    assert found.warnings[0].code == "sites_left_out" and found.model.sites == ("a",)
    both = tiny.write_study(tmp_path, extra="min_sites = 2")
    for given in (files, {"a": files["a"]}):
        with pytest.raises(InputError, match="min_sites"):
            causalrff.simulate(both, given, policy=policy)


@pytest.mark.parametrize(
    "extra", ["min_sites = 3", "min_sites = 0", "min_sites = 1\nprivacy = {epsilon=1, delta=1e-6}"]
)
def test_a_min_sites_that_cannot_be_served_is_refused(tmp_path, extra):
    with pytest.raises(InputError, match="min_sites"):
        read_study(tiny.write_study(tmp_path, extra=extra))
