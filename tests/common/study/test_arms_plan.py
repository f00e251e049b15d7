"""The keys of a plan that lists its arms."""

import pytest

from causalrff.common.errors import InputError
from causalrff.common.study.plan import Study, read_with_order
from causalrff.proto.plans import parse_plan, plan_json

ARMS = ["none", "low", "high"]


def parse(treatment, **keys):
    plan = {
        "name": "doses",
        "confounding": "measured",
        "treatment": {"column": "dose", "arms": ARMS} | treatment,
        "outcome": {"column": "y", "type": "binary"},
        "covariates": {"smoker": {"type": "binary"}},
    }
    return read_with_order(plan | keys)[0]


@pytest.mark.parametrize("stated", [None, [0.5, 0.25, 0.25], {"a": [0.33, 0.33, 0.33]}])
def test_the_plan_survives_the_wire_and_a_stored_result(stated):
    plan = parse({"probability": stated} if stated else {}, sites=["a"])
    assert plan.arms == tuple(ARMS)
    assert parse_plan(plan_json(plan)) == Study.model_validate_json(plan.model_dump_json()) == plan
    assert stated is None or sum(plan.treatment.shares_at("a")) == pytest.approx(1)


def test_the_order_of_the_arms_is_part_of_the_plan():
    assert parse({}).plan_hash != parse({"arms": ARMS[::-1]}).plan_hash
    assert parse({"arms": [0, 1, 2.0]}).arms == ("0", "1", "2")


def test_two_listed_arms_can_ask_all_that_two_arms_can():
    plan = parse({"arms": ARMS[:2], "probability": [0.75, 0.25]}, estimand="att")
    assert (plan.treatment.labels, plan.treatment.probability) == (("none", "low"), 0.25)


@pytest.mark.parametrize(
    ("treatment", "keys", "words"),
    [
        ({"arms": list("abcdefg")}, {}, "treatment.arms.*6"),
        ({"arms": ["none"]}, {}, "two labels or more"),
        ({"arms": ["none", "low", "Low "]}, {}, "twice"),
        ({"treated": "low"}, {}, "takes the place of treated"),
        ({"probability": 0.5}, {}, "each of the 3 arms"),
        ({"probability": dict.fromkeys(ARMS, 0.33)}, {}, "each of the 3 arms"),
        ({"probability": [0.25] * 4}, {}, "each of the 3 arms"),
        ({"probability": [0.5] * 3}, {}, "add up to 1"),
        ({"probability": [1, 0, 0]}, {}, "treatment.probability"),
        ({}, {"confounding": "latent"}, 'treatment.arms: .*"latent"'),
        ({}, {"target": "a"}, "treatment.arms: .*target"),
        ({}, {"benchmarks": ["smoker"]}, "treatment.arms: .*benchmarks"),
        ({}, {"outcome": {"column": "y", "type": "binary", "better": "lower"}}, "arms: .*better"),
        ({}, {"estimand": "att"}, "estimand: .*treatment.arms"),
        ({}, {"analyses": [{"name": "x", "estimand": "att"}]}, "analyses: .*treatment.arms"),
        ({}, {"eligibility": {"dose": {"levels": ["lo"]}}}, "not one of that column's labels"),
    ],
)
def test_what_cannot_be_served_is_refused_by_its_keys(treatment, keys, words):
    with pytest.raises(InputError, match=words):
        parse(treatment, **keys)
