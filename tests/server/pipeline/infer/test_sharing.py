import re

from tests.server.pipeline.studies import AGE, SMOKER, plan, run, saved, sites


def test_a_cut_off_is_listed_in_words(tmp_path):
    cohorts = sites(3, 700)
    for each in cohorts.values():
        each.outcome[:] += 4 * (each.covariates[:, AGE] >= 65) * each.covariates[:, SMOKER]
    words = [term["words"] for term in saved(run(plan(), cohorts), tmp_path)["terms"]]
    found = [
        each for each in words if re.fullmatch(r"age is at least 6[45].* and smoker is yes", each)
    ]
    assert found and found[0] in (tmp_path / "report.html").read_text()
