"""The keys of a survival outcome."""

import pytest

from causalrff.common.errors import InputError
from causalrff.common.study.plan import Study, read_study
from causalrff.proto.plans import parse_plan, plan_json
from tests.common.data.clinic import write

TEXT = """
name = "relapse"
confounding = "measured"
[treatment]
column = "drug"
[covariates]
age = { type = "continuous", min = 0, max = 110 }
[outcome]
type = "survival"
column = "status"
time = "days"
horizon = 365
"""


def parse(folder, text):
    return read_study(write(folder, text, "study.toml"))


def test_the_plan_survives_the_wire_and_a_stored_result(tmp_path):
    plan = parse(tmp_path, TEXT + 'event = "died"\ncensored = "alive"\ncompeting = [3, 2]')
    assert plan.outcome.labels == ("alive", "died", "2", "3")
    assert parse_plan(plan_json(plan)) == Study.model_validate_json(plan.model_dump_json()) == plan


def test_the_hash_follows_the_meaning(tmp_path):
    def hashed(keys):
        return parse(tmp_path, TEXT + keys).plan_hash

    assert hashed("") == hashed('unit = "days"\ncensored = 0\ncompeting = []')
    assert hashed("competing = [2, 3]") == hashed("competing = [3, 2]")
    assert len({hashed(k) for k in ("", 'unit = "weeks"', "censored = 2", "competing = [2]")}) == 4


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ('time = "days"', "", "give either time"),
        ('time = "days"', 'start = "came"', "give either time"),
        ('time = "days"', 'time = "days"\nstart = "came"\nend = "left"', "give either time"),
        ('time = "days"', 'start = "came"\nend = "came"', "outcome.start and outcome.end"),
        ('time = "days"', 'time = "Age"', "can play only one part"),
        ("horizon = 365", "", "horizon is required"),
        ("365", "0", "outcome.horizon: this must be greater than 0"),
        ("365", '365\nunit = "day"', 'Did you mean "days"'),
        ("365", "365\ncompeting = [1]", '"1" is there twice'),
        ("365", '365\nno_event = "alive"', "write censored instead"),
        ("365", "365\nmax = 3", 'min and max are for type = "continuous"'),
        ('"survival"', '"binary"', 'horizon is for type = "survival"'),
        ('"measured"', '"latent"', '"latent" cannot take a survival outcome'),
    ],
)
def test_faults(tmp_path, old, new, phrase):
    with pytest.raises(InputError) as caught:
        parse(tmp_path, TEXT.replace(old, new))
    assert phrase in str(caught.value)
