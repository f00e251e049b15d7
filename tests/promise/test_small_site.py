"""What a site of 120 rows and 8 covariates gives away, among three such sites."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import chisquare

from causalrff.client.site.policy import Policy
from causalrff.common.kernels.terms import Terms
from causalrff.common.queries.base import Masked
from causalrff.common.queries.catalogue import own_figures
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.site_model import SiteModel
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation
from causalrff.simulation.transcript import Transcribed
from tests.promise.clinics import cohorts, plan
from tests.released.recoveries import outcomes_from_weights, row_terms


class Overheard(MemoryFederation):
    """Notes each request to site a, with the reply as it leaves, and the transcript."""

    def __init__(self, study, sites):
        super().__init__(study, sites, Policy())
        self.sites, self.exchanges, self.heard = sites, [], []
        estimate(Transcribed(self, self.heard), lambda *_: None)

    def ask(self, query, requests):
        replies = super().ask(query, requests)
        if "a" in requests:
            self.exchanges.append((query.name, requests["a"], replies["a"]))
        return replies


@pytest.fixture(scope="module", params=["among peers", "without a peer"])
def run(request):
    study, alone = plan(), request.param == "without a peer"
    found = Overheard(study, cohorts(study, slopes=(-1 if alone else 1, 1, 1)))
    fitted_with = {tuple(sites) for query, sites, _ in found.heard if query == "fit"}
    assert fitted_with == {("b", "c") if alone else ("a", "b", "c")}
    return found


def test_at_most_300_numbers_are_its_own(run):
    own = [arrays for query, sites, arrays in run.heard if sites == ["a"] and query != "nominate"]
    count = sum(array.size for arrays in own for array in arrays.values())
    assert 100 < count <= own_figures(run.study, 120) <= 300


def test_all_else_that_it_sends_looks_like_random_bytes(run):
    masked = [reply.words for _, _, reply in run.exchanges if isinstance(reply, Masked)]
    totals = [line for line in run.heard if "a" in line[1] and len(line[1]) > 1]
    assert len(masked) == len(totals) > 10
    words = np.concatenate([each.ravel() for each in masked])
    assert len(np.unique(words)) == len(words) > 2000
    # Unmasked, the high bytes of every word would be 0 or 255. The keys are new in each run.
    for place in words.view(np.uint8).reshape(-1, 8).T:
        assert chisquare(np.bincount(place, minlength=256)).pvalue > 1e-9


def known_design(run, site):
    """What someone who has the covariates and arms can work out from the coordinator's requests."""
    kernels = next(request.kernels for name, request, _ in run.exchanges if name == "signature")
    rows, own = Rows(run.study, run.sites[site], site), np.zeros(kernels.layout.inputs.size)
    model = SiteModel(rows, kernels, 0, own, rows.cohort.outcome, None)
    design = model.columns(model.design(Terms.of([])), 0)[0].astype(float)
    outcomes = model.likelihood.standardise(rows.cohort.outcome[model.chunk(0).at])
    return design, outcomes, model.noise


def unexplained(found, outcomes):
    """The share of the outcomes' variance that is left, after the best line through `found`."""
    return 1 - np.corrcoef(found, outcomes)[0, 1] ** 2


def test_the_release_s_recovery_of_outcomes_fails_on_its_signatures(run):
    design, outcomes, noise = known_design(run, "a")
    # From all of the site's weights, as the release sent them, it works.
    weights = np.linalg.solve(
        design.T @ design + noise * np.eye(design.shape[1]), design.T @ outcomes
    )
    assert unexplained(outcomes_from_weights(design, weights, noise), outcomes) < 1e-6

    sent = np.full(design.shape[1], np.nan)
    for name, request, reply in run.exchanges:
        if name == "signature":
            directions = request.directions(run.study)[0]
            sent[directions] = reply.mean[: len(directions)]
    known = ~np.isnan(sent)
    assert 12 <= known.sum() <= 120 / 3
    found = outcomes_from_weights(design[:, known], sent[known], noise)
    assert np.mean(np.abs(found - outcomes) < 0.01) < 0.1
    # Whatever is done with them, they hold no more of the outcomes than their span does.
    spanned = row_terms(design[:, known], design[:, known].T @ outcomes)
    assert unexplained(spanned, outcomes) > 0.05


def test_a_total_of_gradients_has_three_rows_behind_each_weight(run):
    for query, sites, arrays in run.heard:
        if query == "fit":
            # Even once one of the sites has taken its own term off the total.
            assert len(arrays["models#0.shift"]) <= 120 * (len(sites) - 1) / 3


def test_site_check_gives_the_number(tmp_path, cli):
    study = plan()
    site = cohorts(study)["a"]
    frame = pl.DataFrame(site.covariates, list(study.covariates), orient="row")
    stage = np.array(["I", "II"])[site.covariates[:, 1].astype(int)]
    frame.with_columns(stage=stage, drug=site.treatment, y=site.outcome).write_csv(
        tmp_path / "a.csv"
    )
    (tmp_path / "study.toml").write_text(
        'name = "promise"\nconfounding = "measured"\nsites = ["a", "b", "c"]\n'
        'treatment.column = "drug"\noutcome = { column = "y", type = "continuous" }\n'
        'covariates.smoker.type = "binary"\n'
        'covariates.stage = { type = "categorical", levels = ["I", "II", "III"] }\n'
        + "".join(f'covariates.x{index}.type = "continuous"\n' for index in range(6))
    )
    said = cli("site", "check", tmp_path / "study.toml", tmp_path / "a.csv")
    assert re.findall(r"At most (\d+) numbers", said) == [str(own_figures(study, 120))]
    assert "group of one" in " ".join(said.split())
