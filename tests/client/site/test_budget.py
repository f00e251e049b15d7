"""A site keeps its own account, through restarts and whatever it is asked."""

import logging
import math
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causalrff.client.site import policy, steward
from causalrff.client.site.audit import AuditLog
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.ledger import OverBudget
from causalrff.client.site.participation import Participation
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError
from causalrff.common.privacy.accounting import epsilon_of
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.census import Roster
from causalrff.common.queries.ranks import RankRequest
from causalrff.common.study.plan import read_study
from causalrff.proto.plans import plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire
from tests.common.privacy import clinic
from tests.common.queries.noisy.test_sensitivity import real_requests

ROSTER = Roster(np.full((2, 2), 100), np.zeros((2, 2), int), *np.zeros((2, 2), int))


class Hospital:
    """A site's folder, spoken to as its daemon would. Each request is that of a new process."""

    def __init__(self, root, rules="max_epsilon = 8", rows=200):
        self.file = clinic.write_table(root / "data.csv", clinic.patients(plan(), 0, rows))
        self.site = SiteFolder.create(root / "site", self.file, "")
        self.site.policy_file.write_text(f'approval = "automatic"\n{rules}\n')

    def part(self, run, study):
        offer = wire.Offer(plan=plan_json(study), analyst="ana")
        return Participation(SiteFolder(self.site.path), "a", run, offer, None)

    def ask(self, run, study, name="census", request=None, part=None):
        """The reply's bytes, or the code that came in their place."""

        class Contexts:
            def build(self, kind, record):
                return request or (ROSTER if name == "tally" else Unasked())

        said = (part or self.part(run, study)).answer(wire.Request(query=name), Contexts(), {})
        return said.reply.SerializeToString() if said.HasField("reply") else said.standing.code

    def end(self, run):
        self.site.consent.close(run, "cancelled")


def plan(*budget, **keys):
    return clinic.plan(*budget, sites=["a", "b"], **keys)


def edges(number):
    return RankRequest(ROSTER, np.ones(3, int), np.full(3, float(number)))


def is_reply(answer):
    return isinstance(answer, bytes)


def test_a_request_repeated_after_a_crash_gets_the_same_reply_at_no_cost(tmp_path):
    hospital, study = Hospital(tmp_path), plan()
    first = hospital.ask("r", study)
    charged = hospital.site.ledger.charges()
    assert is_reply(first) and charged[0].share > 0
    assert hospital.ask("r", study) == first
    assert hospital.site.ledger.charges() == charged
    assert hospital.ask("another", study) != first


def test_restarts_give_no_more_rounds(tmp_path):
    hospital, study = Hospital(tmp_path), plan()
    hospital.ask("r", study)
    rounds = queries_for(study)["ranks"].max_rounds
    answers = [hospital.ask("r", study, "ranks", edges(n)) for n in range(rounds + 1)]
    assert all(map(is_reply, answers[:-1])) and answers[-1] == wire.TOO_MANY_ROUNDS


def test_a_run_that_an_earlier_release_began_spends_no_more(tmp_path):
    hospital, study = Hospital(tmp_path), plan()
    assert hospital.part("r", study).standing().standing.code == wire.READY
    hospital.site.ledger.spend("r", study, Policy(), 0.03)
    hospital.site.audit.append("replied", study.plan_hash, "r", "count", "00", b"noisy")
    assert hospital.ask("r", study) == wire.BAD_REQUEST
    assert hospital.site.ledger.charges()[0].share == 0.03


def test_two_workers_on_one_run_share_its_rounds(tmp_path):
    hospital, study = Hospital(tmp_path), plan()
    workers = [hospital.part("r", study) for _ in range(2)]
    assert [worker.standing().standing.code for worker in workers] == [wire.READY] * 2
    answers = {hospital.ask("r", study, part=worker) for worker in workers}
    assert len([answer for answer in answers if is_reply(answer)]) == 1


def test_the_ledger_itself_stops_a_run_at_its_plans_budget(tmp_path):
    ledger = Hospital(tmp_path).site.ledger
    ledger.spend("r", plan(), Policy(), 0.7)
    with pytest.raises(OverBudget):
        ledger.spend("r", plan(), Policy(), 0.31)
    assert ledger.charges()[0].share == 0.7


def test_nothing_leaves_unless_it_is_written_down(tmp_path, monkeypatch):
    hospital, append = Hospital(tmp_path), AuditLog.append

    def full_disk(log, event, *facts):
        if event == "replied":
            raise OSError("no space left")
        return append(log, event, *facts)

    monkeypatch.setattr(AuditLog, "append", full_disk)
    assert hospital.ask("r", plan()) == wire.CANNOT_RECORD
    assert hospital.site.ledger.charges() == []


def test_studies_add_up_across_a_refreshed_file(tmp_path):
    hospital = Hospital(tmp_path)
    assert is_reply(hospital.ask("1", plan(3)))
    clinic.write_table(hospital.file, clinic.patients(plan(), 1, 300))
    assert hospital.ask("1", plan(3), "tally") == wire.DATA_CHANGED
    assert is_reply(hospital.ask("2", plan(3, seed=1)))
    assert hospital.part("3", plan(3)).standing().standing.code == wire.AGAINST_POLICY
    assert hospital.ask("3", plan(3)) == wire.AGAINST_POLICY
    with pytest.raises(InputError, match="to ε = 9, and max_epsilon is 8"):
        steward.approve(hospital.site, plan(3))
    assert is_reply(hospital.ask("4", plan(2)))


def test_runs_that_were_ready_together_cannot_overspend(tmp_path):
    hospital, study = Hospital(tmp_path), plan(5)
    parts = {run: hospital.part(run, study) for run in "12"}
    assert [part.standing().standing.code for part in parts.values()] == [wire.READY] * 2
    assert is_reply(hospital.ask("1", study, part=parts["1"]))
    assert hospital.ask("2", study, part=parts["2"]) == wire.AGAINST_POLICY


def test_an_ended_run_costs_what_it_used_and_never_answers_again(tmp_path):
    hospital = Hospital(tmp_path)
    hospital.ask("1", plan(6))
    assert hospital.ask("2", plan(6)) == wire.AGAINST_POLICY
    hospital.end("1")
    assert 0.5 < hospital.site.ledger.charges()[0].epsilon < 1
    assert hospital.ask("1", plan(6), "tally") == wire.WITHDRAWN
    assert is_reply(hospital.ask("3", plan(6)))


def test_a_plan_cannot_hide_its_cost_in_delta_or_go_without_privacy(tmp_path):
    hospital = Hospital(tmp_path)
    assert hospital.ask("1", plan(0.1, 0.9)) == wire.AGAINST_POLICY
    assert hospital.ask("2", plan(None), "census", Unasked()) == wire.AGAINST_POLICY
    assert hospital.ask("3", plan(), "tune", Unasked()) == wire.BAD_REQUEST


STUDIES = [plan(1), plan(2.5), plan(0.05, 0.1), plan(2.5, seed=1)]
steps = st.tuples(
    st.sampled_from(["census", "census", "tally", "ranks", "ranks", "ranks", "end", "refresh"]),
    st.integers(0, 5),
    st.integers(0, 7),
)


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=25, max_size=40))
def test_no_sequence_gets_a_site_past_its_budget(sequence):
    """The account here is kept apart from the ledger: from the distinct replies that came."""
    with tempfile.TemporaryDirectory() as root:
        hospital, heard = Hospital(Path(root), "max_epsilon = 3", rows=60), set()
        for action, run, number in sequence:
            study = STUDIES[run % len(STUDIES)]
            if action == "end":
                hospital.end(str(run))
            elif action == "refresh":
                clinic.write_table(hospital.file, clinic.patients(study, number, 60))
            else:
                request = edges(number) if action == "ranks" else None
                if is_reply(answer := hospital.ask(str(run), study, action, request)):
                    heard.add((run, action, answer))
            # An open run could still be asked for all the rest.
            ended = {charge.run for charge in hospital.site.ledger.charges() if charge.ended}
            replies, squared = Counter((run, name) for run, name, _ in heard), 0.0
            for each in {run for run, _ in replies}:
                study = STUDIES[each % len(STUDIES)]
                for name, query in queries_for(study).items():
                    assert replies[each, name] <= query.max_rounds
                    count = replies[each, name] if str(each) in ended else query.max_rounds
                    noise = query.noise(study, real_requests("latent")[name])
                    squared += count * sum(sd**-2 for sd in noise.values())
            assert epsilon_of(math.sqrt(squared), 1e-5) <= 3


@pytest.mark.parametrize("eligible", [{"min": 500}, {"min": 85}, {"min": 0}])
def test_a_site_behaves_alike_with_no_rows_a_few_or_many(tmp_path, eligible):
    hospital, study = Hospital(tmp_path), plan(0.2, eligibility={"age": eligible})
    standing = hospital.part("r", study).standing().standing
    assert standing == wire.Standing(code=wire.READY)  # and no fingerprint
    assert hospital.ask("r", study, "tally") == wire.BAD_REQUEST  # the count comes first
    assert is_reply(hospital.ask("another", study))


@pytest.mark.parametrize(
    ("rules", "allowed"), [("min_rows = 201", False), ("min_arm = 150", False), ("", True)]
)
def test_a_huge_epsilon_does_not_slip_past_the_policys_sizes(tmp_path, rules, allowed):
    hospital, study = Hospital(tmp_path, rules), plan(1e6)
    assert is_reply(hospital.ask("r", study))
    answer = hospital.ask("r", study, "tally")
    assert is_reply(answer) if allowed else answer == wire.AGAINST_POLICY


def test_one_unreadable_cell_is_told_to_the_steward_and_not_to_the_coordinator(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "causalrff.service")
    hospital = Hospital(tmp_path, rules="")
    with hospital.file.open("a") as file:
        file.write("old,3,1,Z,1,1e400\n")
    assert is_reply(hospital.ask("r", plan())) and is_reply(hospital.ask("r", plan(), "tally"))
    assert any("undeclared level" in str(vars(record)) for record in caplog.records)
    with pytest.raises(InputError, match="undeclared level"):
        steward.approve(hospital.site, plan())
    assert hospital.ask("plain", plan(None), "census", Unasked()) == wire.FILES_UNREADABLE


def test_a_plan_whose_columns_are_a_patients_values_learns_nothing(tmp_path):
    hospital = Hospital(tmp_path)
    age, *_, outcome = hospital.file.read_text().splitlines()[5].split(",")
    for ward in "ABC":
        study = plan(
            treatment={"column": age},
            outcome={"column": outcome, "type": "binary"},
            covariates={ward: {"type": "binary"}},
        )
        assert hospital.part(ward, study).standing().standing.code == wire.FILES_UNREADABLE


@pytest.mark.parametrize(("above", "titled"), [("Ward export,May", True), ("a,b,c,d,e,f", False)])
def test_only_a_title_may_stand_above_the_header_unless_a_steward_approves(tmp_path, above, titled):
    hospital = Hospital(tmp_path)
    hospital.file.write_text(f"{above}\n{hospital.file.read_text()}")
    assert is_reply(hospital.ask("1", plan())) == titled
    hospital.site.policy_file.write_text('approval = "manual"\n')
    steward.approve(hospital.site, plan())
    assert is_reply(hospital.ask("2", plan()))


def test_without_opendp_the_steward_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "has_sampler", lambda: False)
    hospital = Hospital(tmp_path)
    assert hospital.ask("r", plan()) == wire.AGAINST_POLICY
    with pytest.raises(InputError, match=r"causalrff\[privacy\]"):
        steward.approve(hospital.site, plan())


def test_pending_and_audit_show_the_cost_and_what_is_left(tmp_path, cli):
    hospital = Hospital(tmp_path)
    hospital.ask("first", plan(2))
    hospital.site.policy_file.write_text("max_epsilon = 8\n")
    hospital.end("first")
    used = hospital.site.ledger.charges()[0].epsilon
    hospital.part("next", read_study(clinic.write_plan(tmp_path / "s.toml"))).standing()
    pending = " ".join(cli("site", "pending", hospital.site.path).split())
    assert "differentially private for each row, with ε = 3" in pending
    assert "each run costs ε = 3." in pending and f"{5 - used:.4g} left" in pending
    assert f"spent of 8, and {8 - used:.4g} left" in cli("site", "audit", hospital.site.path)
