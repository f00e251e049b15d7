import re
import unicodedata

import pytest

from causalrff.common.errors import InputError
from causalrff.common.study.plan import Study, read_study
from tests.common.data.clinic import EXAMPLES, write

TEXT = """
name = "étude"
confounding = "measured"
[treatment]
column = "drug"
[outcome]
column = "pressure"
type = "continuous"
[covariates]
age = { type = "continuous", min = 16, max = 110 }
sex = { type = "categorical", levels = ["F", "M"] }
"""
LATENT = TEXT.replace("measured", "latent")
PRIVACY = "[privacy]\nepsilon = 3\ndelta = 1e-6\n"
MANY = list(range(100))


def parse(folder, text):
    return read_study(write(folder, text, "study.toml"))


FAULTS = {
    'sead: unknown key. Did you mean "seed"?': "sead = 1" + TEXT,
    'covariates.sex.level: unknown key. Did you mean "levels"?': TEXT.replace("levels", "level"),
    'privacy.epsilom: unknown key. Did you mean "epsilon"?': TEXT + PRIVACY.replace("lon", "lom"),
    "model.seed: this key belongs at the top": TEXT + "[model]\nseed = 1",
    "covariates.seed: this key belongs at the top": TEXT + "seed = 1",
    'required. Add it, as "measured" or "latent"': TEXT.replace('confounding = "measured"', ""),
    'Did you mean "categorical"?': TEXT.replace("categorical", "categorial"),
    "seed: write a whole number without quotes, not true": "seed = true" + TEXT,
    "covariates.age.min: write a number": TEXT.replace("16", '"16"'),
    "covariates.age.max: this must be a finite number": TEXT.replace("110", "inf"),
    "seen.min: dates are not supported": TEXT + "[eligibility]\nseen = { min = 2020-03-01 }",
    "subgroups: write a list": 'subgroups = "sex"' + TEXT,
    "covariates.bmi: write a table": TEXT + 'bmi = "continuous"',
    "min (160) must be less than max (110)": TEXT.replace("16", "160"),
    "needs two levels or more": TEXT.replace(', levels = ["F", "M"]', ""),
    'levels are for type = "categorical"': TEXT.replace("categorical", "binary"),
    'min and max are for type = "continuous"': TEXT.replace('"continuous",', '"binary",'),
    '"f" twice': TEXT.replace('"M"', '"f"'),
    "treated and control are both": TEXT.replace('"drug"', '"drug"\ntreated = 0'),
    "event and no_event are for": TEXT.replace('"pressure"', '"pressure"\nevent = "Y"'),
    "treatment.probability: this must be less": TEXT.replace('"drug"', '"drug"\nprobability = 50'),
    "treatment.column and covariates.age": TEXT.replace("drug", "AGE"),
    "covariates.age and id": 'id = "age"' + TEXT,
    '"age" is continuous': 'subgroups = ["age"]' + TEXT,
    '"Sex" is not a covariate. Did you mean "sex"?': 'subgroups = ["Sex"]' + TEXT,
    'sites: "UK" is there twice': 'sites = ["UK", "UK"]' + TEXT,
    '"att" needs confounding = "measured"': 'estimand = "att"' + LATENT,
    '"ato" needs confounding = "measured"': 'estimand = "ato"' + LATENT,
    'better: a study with confounding = "latent"': LATENT.replace(
        '"pressure"', '"pressure"\nbetter = "lower"'
    ),
    "better: a study with [privacy]": TEXT.replace('"pressure"', '"pressure"\nbetter = "lower"')
    + PRIVACY,
    "covariates.age.role: this is for": TEXT.replace("min", 'role = "confounder", min'),
    "model.latent_dim: this is for": TEXT + "[model]\nlatent_dim = 2",
    "model.sampler: this is for": TEXT + '[model]\nsampler = "metropolis"',
    "eligibility.age: give either": TEXT + "[eligibility]\nage = {}",
    'eligibility.sex: "W" is not one': TEXT + '[eligibility]\nsex = { levels = ["W"] }',
    "outcome: [privacy] needs both min and max": TEXT + PRIVACY,
    "privacy.delta: this must be less than 1": TEXT + PRIVACY.replace("1e-6", "1"),
    "there are 101; the limit is 100": TEXT.replace('["F", "M"]', str([*MANY, 100])),
    "there are 1,002; the limit is 1,000": TEXT
    + "".join(f'x{i} = {{ type = "binary" }}\n' for i in range(1000)),
    "they make 1,289 columns": TEXT
    + "".join(f'x{i} = {{ type = "categorical", levels = {MANY} }}\n' for i in range(13)),
    "format: this file is for a newer version": "format = 2\nnovelty = 1" + TEXT,
    "(at line 5, column 10)\n    column = “drug”": TEXT.replace('"drug"', "“drug”"),
    "Save it with the encoding UTF-8": TEXT.encode("utf-16"),
    "past the limit of 1 MiB": "#" * 2**20 + TEXT,
}


@pytest.mark.parametrize("phrase", FAULTS)
def test_a_fault_names_the_file_the_key_and_the_mend(tmp_path, phrase):
    with pytest.raises(InputError, match=f"(?s)study.toml.*{re.escape(phrase)}"):
        parse(tmp_path, FAULTS[phrase])


def test_the_hash_is_over_the_meaning(tmp_path):
    *top, age, sex = TEXT.strip().split("\n")
    same = [
        "\ufeff# a comment\r\nseed = 0" + TEXT.replace(" = ", "=").replace("16", "16.0"),
        "\n".join([*top, sex, age]),
        unicodedata.normalize("NFD", TEXT),
    ]
    other = ["seed = 1" + TEXT, TEXT.replace("110", "111"), TEXT.replace('"F", "M"', '"M", "F"')]
    assert {parse(tmp_path, text).plan_hash for text in same} == {parse(tmp_path, TEXT).plan_hash}
    assert len({parse(tmp_path, text).plan_hash for text in [TEXT, *other]}) == 4


def test_a_study_survives_json(tmp_path):
    private = TEXT.replace('"pressure"', '"pressure"\nmin = 0\nmax = 300') + PRIVACY
    for study in [parse(tmp_path, private), *map(read_study, EXAMPLES.glob("*/study.toml"))]:
        again = Study.model_validate_json(study.model_dump_json())
        assert (again, again.plan_hash) == (study, study.plan_hash)


def test_the_manuals_example_is_a_valid_study(tmp_path):
    page = (EXAMPLES.parent / "docs" / "study-file.md").read_text(encoding="utf-8")
    assert parse(tmp_path, page.split("```toml")[1].split("```")[0]).subgroups == ("SEX",)
