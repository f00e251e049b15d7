import numpy as np
import pytest
from pydantic import ValidationError

from causalrff.common.errors import InputError
from causalrff.common.study.plan import Study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import CLEAN, PLAN, read, refusal, study, write

HEADER = "drug,died,age,dose,smoker,ward,team,site\n"
TEAMS = ["red", "07", "Blue", "7", "RED ", "7.0"]
ROWS = [f"Y,1,{50 + n},1,1,3,{team},{'ab'[n % 2]}\n" for n, team in enumerate(TEAMS)]


def test_clusters_are_dense_codes_whatever_the_order_of_rows(tmp_path):
    left_out = ",1,70,1,1,3,amber,a\n,1,70,1,1,3,,a\n"
    forward = read(tmp_path, HEADER + "".join(ROWS) + left_out, cluster="team").cluster
    backward = read(tmp_path, HEADER + "".join(ROWS[::-1]), cluster="team").cluster
    np.testing.assert_array_equal(forward, np.array([3, 0, 2, 1, 3, 1]), strict=True)
    np.testing.assert_array_equal(backward[::-1], forward)
    assert read(tmp_path, CLEAN).cluster is None


def test_each_site_of_a_pooled_table_numbers_its_own_clusters(tmp_path):
    sources = Sources.of_column(write(tmp_path, HEADER + "".join(ROWS)), "site")
    cohorts = sources.cohorts(study(cluster="team"))
    assert [cohorts[site].cluster.tolist() for site in "ab"] == [[1, 0, 1], [0, 1, 1]]


def test_a_cluster_is_mapped_like_any_column(tmp_path):
    mapping = '[unit]\ncolumn = "team"\nvalues = { Blue = "red" }\n'
    cohort = read(tmp_path, HEADER + "".join(ROWS), mapping, cluster="unit")
    assert cohort.cluster.tolist() == [2, 0, 2, 1, 2, 1]
    message = refusal(
        tmp_path, HEADER + "".join(ROWS), '[team]\nmissing = ["Blue"]', cluster="team"
    )
    assert 'column "team": no cluster in 1 row\n      line 4: "Blue"' in message


def test_the_plan_refuses_a_cluster_that_it_cannot_use():
    with pytest.raises(ValidationError, match="can play only one part"):
        study(cluster="Ward")
    with pytest.raises(ValidationError, match=r"cluster: \[privacy\]"):
        study(cluster="team", privacy={"epsilon": 1, "delta": 1e-6})


def test_a_probability_may_be_given_by_site():
    def plan(probability, **changes):
        return study(treatment=PLAN["treatment"] | {"probability": probability}, **changes)

    by_site = plan({"north": 0.5, "South": 0.25}, sites=["north", "south"])
    assert by_site.treatment.probability_at("south") == 0.25
    assert plan(0.4).treatment.probability_at("any") == 0.4
    assert study().treatment.probability_at("any") is None
    assert Study.model_validate_json(by_site.model_dump_json()).plan_hash == by_site.plan_hash
    with pytest.raises(InputError, match='no entry for the site "east"'):
        plan({"north": 0.5}).treatment.probability_at("east")
    with pytest.raises(ValidationError, match='none for "south"'):
        plan({"north": 0.5}, sites=["north", "south"])
    with pytest.raises(ValidationError, match=r"1 validation error.*\ntreatment.probability.north"):
        plan({"north": 1.5})
