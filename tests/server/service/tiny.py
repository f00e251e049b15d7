"""A study small enough to run many times, and hospitals for it."""

import socket
import time

import numpy as np

from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.feasibility import FEASIBILITY
from causalrff.common.study.plan import read_study
from causalrff.simulation import memory
from causalrff.simulation.sources import Sources

COLUMNS = ("patient", "age", "sex", "drug", "score")
MIDWAY = "tune"  # a summed query that is asked many times, after some stages have finished

STUDY = """\
name = "{name}"
sites = {sites}
confounding = "{confounding}"
id = "patient"
{extra}

[treatment]
column = "drug"

[outcome]
column = "score"
type = "continuous"

[covariates]
age = {{ type = "continuous" }}
sex = {{ type = "categorical", levels = ["F", "M"] }}

[model]
frequencies = 8
"""


def write_study(folder, sites=("a", "b"), name="tiny", confounding="measured", extra=""):
    path = folder / f"{name}.toml"
    path.write_text(
        STUDY.format(name=name, sites=list(sites), confounding=confounding, extra=extra)
    )
    return path


def study(folder, *args, **options):
    return read_study(write_study(folder, *args, **options))


def first_query(plan):
    return next(query for query in queries_for(plan).values() if query is not FEASIBILITY)


def patients(seed, count=60):
    random = np.random.default_rng(seed)
    age, male = random.normal(60, 10, count), random.random(count) < 0.5
    drug = random.random(count) < 1 / (1 + np.exp((60 - age) / 20))
    score = 0.1 * age + 2 * drug + male + random.normal(size=count)
    return [
        [f"P{seed}-{i}", f"{age[i]:.2f}", "FM"[int(male[i])], str(int(drug[i])), f"{score[i]:.4f}"]
        for i in range(count)
    ]


def write_table(path, rows, order=(0, 1, 2, 3, 4)):
    path.write_text("".join(",".join(row[i] for i in order) + "\n" for row in [COLUMNS, *rows]))
    return path


def quiet(stage, rounds):
    pass


def in_memory(plan, files, policy=None):
    return memory.run(plan, Sources.of_sites(files), policy, quiet)


def assert_same(found, expected, place="results"):
    """The same structure and text, and numbers within 1e-9."""
    if hasattr(found, "model_dump"):
        found, expected = found.model_dump(mode="json"), expected.model_dump(mode="json")
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_same(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(expected, float):
        assert abs(found - expected) <= 1e-9, place
    else:
        assert found == expected, place


def until(condition, seconds=90):
    """The condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
