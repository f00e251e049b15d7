"""Figures are summarised rightly, and none is reported for code or rows that did not give it."""

import pytest

from benchmarks import hard_worlds, store
from benchmarks.named_worlds import WORLDS
from benchmarks.reference import DOUBLE_ML, reference
from benchmarks.studies import Summary


@pytest.fixture
def squares(tmp_path):
    """Measures some squares in one file, and gives the numbers that it had to compute."""

    def ask(*numbers):
        computed = []

        def square(number):
            computed.append(number)
            return {"square": number**2}

        runs = store.measured(tmp_path / "kept.jsonl", square, store.grid(number=numbers))
        assert store.column(runs, "square") == [number**2 for number in numbers]
        return computed

    return ask


def test_a_figure_is_kept_until_the_source_changes(squares, monkeypatch):
    assert squares(1, 2) == [1, 2]
    assert squares(1, 2, 3) == [3]
    monkeypatch.setattr(store, "SOURCE", "edited")
    assert squares(1, 2) == [1, 2]


def test_a_line_that_a_kill_cut_short_is_measured_again(squares, tmp_path):
    squares(1, 2)
    path = tmp_path / "kept.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    assert squares(1, 2) == [2]
    assert squares(1, 2) == []


def test_the_source_takes_in_the_estimator_and_the_worlds():
    names = {f"{file.parent.name}/{file.name}" for file in store.source_files()}
    assert names >= {"pipeline/stages.py", "models/likelihoods.py", "benchmarks/hard_worlds.py"}


def test_kept_figures_are_those_of_today_s_worlds():
    assert reference("release", "sixty-sites", [0])[0]["pehe"] > 0
    assert reference(DOUBLE_ML, "rules", [1000])[0]["pehe"] > 0


def test_kept_figures_are_refused_once_their_world_changes(monkeypatch):
    monkeypatch.setitem(WORLDS, "rules", hard_worlds.product)
    with pytest.raises(ValueError, match="make references"):
        reference(DOUBLE_ML, "rules", [1000])


def test_a_summary_follows_each_study_s_own_truth_and_counts_no_interval_as_a_miss():
    keys = ("truth", "estimate", "std_error", "ci_low", "ci_high")
    others = {"pehe": 0.5, "patients": 0.9, "seconds": 1, "rounds": 30}
    rows = [(1, 1, 0.5, 0, 2), (5, 8, 1.0, 6, 10), (2, 2, 1.5, -1, 5), (3, 2, None, None, None)]
    found = Summary.of([dict(zip(keys, row, strict=True)) | others for row in rows])
    assert (found.bias, found.mean_error, found.relative_bias) == (0.5, 1.0, 0.5)
    assert found.relative_width == pytest.approx(3**-0.5)
    assert (found.coverage, found.without_interval) == (0.5, 1)
