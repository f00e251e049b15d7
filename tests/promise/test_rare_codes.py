"""No rare code leaves a site or can be guessed, and no code's sum is a few patients'."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from causalrff.common.queries.base import Unasked
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.codes.cells import CODE_CELLS
from causalrff.common.queries.codes.choice import CODE_CHOICE, ChoiceRequest
from causalrff.common.queries.codes.covariates import coded_rows
from causalrff.common.queries.codes.links import CODE_LINKS
from causalrff.common.queries.codes.offsets import code_offsets
from causalrff.common.queries.codes.residuals import HomeResiduals
from causalrff.common.queries.codes.sums import CodeSums
from causalrff.common.queries.codes.vocabulary import CODE_CENSUS, CODE_PRESENCE, CodeNames
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.tally import TALLY
from causalrff.common.study.code_table import CodeTable
from tests.promise.clinics import cohorts, plan, transcript, values
from tests.promise.test_odd_coordinator import HonestUntil, is_noise

STUDY = plan(id="patient", codes={}, model={"frequencies": 8})


def clinics(more=lambda site, treated, controls: {}, study=STUDY):
    """Each site has six common codes, and any `more`, as the rows that have them."""
    found = {}
    for seed, (site, cohort) in enumerate(cohorts(study).items()):
        random, rows = np.random.default_rng(seed + 10), len(cohort.outcome)
        held = {f"common {at}": np.flatnonzero(random.random(rows) < 0.4) for at in range(6)}
        held |= more(site, *(np.flatnonzero(cohort.treatment == arm) for arm in (1, 0)))
        has = [np.isin(range(rows), held[name]) for name in sorted(held)] + [np.zeros(rows, bool)]
        found[site] = replace(cohort, code_table=CodeTable(tuple(sorted(held)), csr_array(has)))
    return found


def with_rare(site, treated, controls):
    return {"rare": treated[:4]}


class Stopped(HonestUntil):
    """With each site's rows at hand."""

    def __init__(self, query, sites, study=STUDY):
        self.rows = {site: Rows(study, cohort, site) for site, cohort in sites.items()}
        super().__init__(query, study, sites)

    def lending(self, code):
        """The sites that add anything to this `code`'s links."""
        at = self.request.clearance.vocabulary.names.index(code)
        sums = {s: CODE_LINKS.compute(rows, self.request) for s, rows in self.rows.items()}
        return "".join(s for s in sums if any(a[:, at].any() for a in sums[s].arrays().values()))


def test_a_code_that_is_rare_at_every_site_is_never_named():
    heard = transcript(STUDY, clinics(with_rare))
    named = [CodeNames(**each).names for each in values(heard, "code_names")]
    assert named == [tuple(f"common {at}" for at in range(6))] * 3
    assert all(b"rare" not in array.tobytes() for *_, arrays in heard for array in arrays.values())


def test_a_right_guess_at_a_rare_code_gets_what_a_wrong_one_does():
    run = Stopped(CODE_PRESENCE, clinics(with_rare))
    guesses = replace(run.request, codes=CodeNames.of(["rare", "absent", "common 0"]))
    (total,) = run.total(CODE_PRESENCE, dict.fromkeys("abc", guesses)).values()
    assert total.value.cells[0] == total.value.cells[1] == 0 < total.value.cells[2]


def test_a_rare_code_in_the_plan_cannot_be_passed_off_as_common():
    study = plan(id="patient", codes={"vocabulary": ["common 0", "rare"]})
    run = Stopped(CODE_CELLS, clinics(with_rare, study), study)
    assert run.request.names == ("common 0",)
    padded = replace(run.request.total, cells=run.request.total.cells + 1)
    assert "not the true one" in run.refusal(CODE_CELLS, replace(run.request, total=padded))


def small_cells(site, treated, controls):
    both = np.append(treated[:9], controls[:9])
    return {
        "lone elsewhere": {"a": both, "b": treated[:1], "c": []}[site],
        "one control": {"a": np.append(treated[:9], controls[:1])}.get(site, treated[:9]),
        "hidden": {"a": both}.get(site, np.append(treated[:5], controls[:3])),
    }


def test_no_total_nor_one_without_a_site_has_a_small_cell():
    run = Stopped(CODE_LINKS, clinics(small_cells))
    assert run.lending("lone elsewhere") == "a"
    assert run.lending("one control") == "bc"
    assert run.lending("hidden") == "abc"


def test_balance_leaves_out_the_same_small_cells():
    sites = clinics(small_cells)
    (sums,) = values(transcript(STUDY, sites), "code_balance")
    at = Stopped(CODE_CELLS, sites).request.names.index("lone elsewhere")
    assert sums["among"][:, at].tolist() == np.bincount(sites["a"].treatment.astype(int)).tolist()


def test_an_ignored_vote_and_a_choice_beyond_the_vocabulary_are_refused():
    run = Stopped(CODE_LINKS, clinics(small_cells))
    clearance = replace(run.request.clearance, flags=0 * run.request.clearance.flags)
    assert "small cell" in run.refusal(CODE_LINKS, replace(run.request, clearance=clearance))
    beyond = ChoiceRequest(replace(run.request, chosen=np.array([9])))
    assert "out of range" in run.refusal(CODE_CHOICE, beyond)
    assert "not been chosen" in run.refusal(CENSUS, Unasked())


def test_sites_that_are_told_different_codes_give_noise_and_cannot_be_told_again():
    run = Stopped(CODE_CHOICE, clinics())
    one, other = (ChoiceRequest(replace(run.request.last, chosen=np.array([at]))) for at in (0, 1))
    run.ask(CODE_CHOICE, {"a": one, "b": other, "c": other})
    assert is_noise(run.ask(TALLY, dict.fromkeys("abc", one.last.clearance.vocabulary.roster)))
    assert "already fixed" in run.refusal(CODE_CHOICE, other)


def test_three_rows_stand_behind_each_code():
    def many(site, treated, controls):
        random = np.random.default_rng(ord(site))
        halves = {n: np.flatnonzero(random.random(120) < 0.5) for n in range(260)}
        return {f"{'shared' if n < 60 else site} {n}": rows for n, rows in halves.items()}

    run = Stopped(CODE_LINKS, clinics(many))
    lent = np.array(
        [CODE_LINKS.compute(r, run.request).sums.any(axis=0) for r in run.rows.values()]
    )
    for sites in ([0, 1, 2], [0, 1], [0, 2], [1, 2]):
        assert 66 < lent[sites].any(axis=0).sum() <= 120 * len(sites) / 3


def nested(site, treated, controls):
    """Each wider code has just one more patient than its narrower one."""
    base, extra = np.append(treated[:10], controls[:10]), np.append(treated[10:], controls[10:])
    return {"narrow": base} | {f"wide {n:02}": np.append(base, extra[n]) for n in range(60)}


def test_two_codes_that_differ_by_one_patient_do_not_give_that_patient_s_value():
    rows = Rows(STUDY, clinics(nested)["a"], "a")
    sums = CodeSums(rows, ["narrow", *(f"wide {n:02}" for n in range(60))])
    outcome = (sums.outcome - sums.outcome.mean())[:, None]
    bare, sent = sums.has @ outcome, sums.blurred(outcome, np.ones(rows.count, bool), 5)
    errors = (sent - bare)[1:]
    # As uncertain as one term in a sum over five patients, or more.
    assert errors.std() > 0.7 * np.sqrt(5) * outcome.std()


def test_choosing_both_does_not_fit_that_patient_alone():
    rows = Rows(STUDY, clinics(nested)["a"], "a")
    home = HomeResiduals(rows, CodeSums(rows, ["narrow", "wide 00"]), 5, few_events=False)
    assert np.allclose(home.given(np.array([0])), home.given(np.array([0, 1])))


def test_a_few_events_are_in_no_code_s_sum():
    study = plan("binary", id="patient", codes={})
    sites = clinics(study=study)
    for site, cohort in sites.items():
        cohort.outcome[:] = (np.arange(120) < 2) & (site == "a")
    run = Stopped(CODE_LINKS, sites, study)
    sums = CODE_LINKS.compute(run.rows["a"], run.request)
    assert sums.sums[0].all() and not any(each[-1].any() for each in sums.arrays().values())


@pytest.mark.parametrize(("holders", "sent"), [(4, False), (5, True)])
def test_offsets_are_never_the_residuals_of_a_few_who_alone_have_codes(holders, sent):
    cohort = cohorts(STUDY)["a"]
    held = [np.flatnonzero(cohort.treatment == arm)[:n] for arm, n in ((0, 15), (1, holders))]
    has = csr_array([np.isin(range(120), np.concatenate(held)), np.zeros(120, bool)])
    rows = Rows(STUDY, replace(cohort, code_table=CodeTable(("only",), has)), "a")
    assert code_offsets(rows, cohort.outcome, 5).any() == sent


def test_the_number_of_codes_less_the_chosen_ones_is_not_the_one_patient_with_another():
    cohort = clinics(lambda site, treated, controls: {"rare": treated[:1]})["a"]
    rows = coded_rows(Rows(STUDY, cohort, "a"), [f"common {at}" for at in range(6)])
    count, *chosen = rows.cohort.covariates[:, -7:].T
    left = count - np.sum(chosen, axis=0)
    assert np.bincount(cohort.treatment.astype(int), left > 0).min() >= 5
    assert 0 <= np.min(count - cohort.code_table.counts) < np.mean(left) < 0.5


def test_the_patients_without_a_code_do_not_confirm_a_guess():
    def reply(holders):
        has = csr_array([np.arange(120) < 61 + holders, np.zeros(120, bool)])
        cohort = replace(cohorts(STUDY)["a"], code_table=CodeTable(("either",), has))
        return int(CODE_CENSUS.compute(Rows(STUDY, cohort, "a", min_cell=5), Unasked()).without)

    assert {reply(holders) for holders in range(5)} == {55}
