"""Whatever a file holds, reading it gives a result or an `InputError`.

Random bytes rarely get past a parser, so most cases are valid files with a few places damaged.
"""

import io
import zipfile
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causalrff.common.data import read_cohort
from causalrff.common.data.draft import draft_study
from causalrff.common.errors import InputError
from causalrff.common.results.model import Model
from causalrff.common.study.plan import read_study
from causalrff.simulation.sources import Sources
from tests.common.data.clinic import CLEAN, TUTORIAL, study, write, write_workbook

TOKENS = [
    *b'" , ; = [ ] { } . - 0 9 e inf nan true 1e999 1979-05-27 \\u0000 \\ud800 < > & [[x]]'.split(),
    *(b"", b"\n", b"\r", b"\t", b"\0", b"\xff\xfe", b"\xc3", b"9" * 30, "²−é".encode()),
]
MAPPING = b"""format = 1
decimal = ","
encoding = "utf-8"
[age]
column = "AGE"
scale = 0.5
offset = 1
missing = [999]
values = { "<5" = 2.5 }
[drug]
values = { "Y" = "N", "N" = "Y" }
[smoker]
recorded = false
"""


def seeded(examples):
    return settings(derandomize=True, max_examples=examples, deadline=None, database=None)


@st.composite
def damaged(draw, content):
    random = draw(st.randoms(use_true_random=True))  # seeded, and even over a long file
    if random.random() < 0.1:
        return content[: random.choice([0, 5])] + draw(st.binary(max_size=200))
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, len(content))
        new = random.choice([*TOKENS, *(random.randbytes(n) for n in (1, 1, 1, 2, 4))])
        content = content[:at] + new + content[at + random.choice([0, 1, 8, len(new), len(new)]) :]
    return content


@st.composite
def damaged_within(draw, content):
    """An archive whose checksums are right, but one of whose members is damaged."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(buffer, "w") as copy:
        victim = draw(st.sampled_from(archive.namelist()))
        for name in archive.namelist():
            part = archive.read(name)
            copy.writestr(name, draw(damaged(part)) if name == victim else part)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")
    write(folder, CLEAN, "utf-8")
    write(folder, CLEAN.replace(",", ";").replace(".", ","), "cp1252", "cp1252")
    write(folder, CLEAN.replace(",", "\t"), "utf-16", "utf-16")
    pl.read_csv(CLEAN.encode()).write_parquet(folder / "parquet")
    write_workbook(folder / "xlsx", patients=[line.split(",") for line in CLEAN.splitlines()])
    return folder


@pytest.mark.parametrize("kind", ["utf-8", "cp1252", "utf-16", "parquet", "xlsx"])
@seeded(25)
@given(st.data())
def test_as_data(folder, kind, data):
    valid = (folder / kind).read_bytes()
    damage = damaged(valid) | damaged_within(valid) if kind == "xlsx" else damaged(valid)
    path = write(folder, data.draw(damage))
    with suppress(InputError):
        cohort = read_cohort(path, study())
        assert np.isin(cohort.treatment, [0, 1]).all() and not np.isinf(cohort.covariates).any()
    with suppress(InputError):
        draft_study(path, "drug", "died").encode()
    with suppress(InputError):
        Sources.of_column(path, "ward").cohorts(study())


@seeded(200)
@given(damaged((TUTORIAL / "study.toml").read_bytes()))
def test_as_a_study(folder, content):
    with suppress(InputError):
        assert len(read_study(write(folder, content, "study.toml")).plan_hash) == 64


@seeded(200)
@given(damaged(MAPPING))
def test_as_a_mapping(folder, content):
    with suppress(InputError):
        cohort = read_cohort(folder / "utf-8", study(), write(folder, content, "mapping.toml"))
        assert not np.isinf(cohort.covariates).any()


@seeded(80)
@given(st.data())
def test_as_a_model(folder, model_file, data):
    valid = model_file.read_bytes()
    path = write(folder, data.draw(damaged(valid) | damaged_within(valid)), "model.npz")
    with suppress(InputError):
        model = Model.read(path)
        patients = np.ones((2, len(model.study.covariates)))
        with np.errstate(all="ignore"):  # a weight forged along with its checksum can be huge
            assert model.predict(patients, "north").effect.shape == (2,)
