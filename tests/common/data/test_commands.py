"""`study draft`, `site check` and `predict`, as a steward types them."""

import csv
import os
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.common.data import read_cohort
from causalrff.common.results.model import Model
from causalrff.common.study.plan import read_study
from tests.common.data.clinic import TUTORIAL, as_text, command, write

STUDY = TUTORIAL / "study.toml"
NORTH = (TUTORIAL / "north.csv").read_text()
ADDED = ["effect", "effect_low", "effect_high", "outcome_control", "outcome_treated", "outside"]
COVARIATES = ["age", "sex", "smoker", "sbp_before", "creatinine"]


@pytest.mark.parametrize(
    ("file", "treatment", "outcome", "covariates"),
    [
        ("north.csv", "follow_up", "sbp_after", 5),
        ("south.csv", "infermiere", "PAS finale", 5),
        ("east.xlsx", "Opieka", "sbp_after", 4),
    ],
)
def test_a_draft_reads_its_own_sample(tmp_path, capsys, file, treatment, outcome, covariates):
    path = TUTORIAL / file
    assert command("study", "draft", path, "--treatment", treatment, "--outcome", outcome) == 0
    draft = capsys.readouterr().out
    assert draft.count("LIKELY IDENTIFIER") == 1
    cohort = read_cohort(path, read_study(write(tmp_path, draft, "study.toml")))
    assert cohort.covariates.shape[1] == covariates


def test_a_draft_quotes_no_identifier_and_no_name_can_write_its_lines(tmp_path, capsys):
    header = ["arm", "died", "PatientNo", "who", "contact", "seen", 'x"\nseed = 1', "ward #"]
    rows = [
        [
            n % 2,
            n % 3 % 2,
            f"P{n % 4}",
            f"Planted{n}",
            f"p{n % 3}@example.org",
            f"1/{n % 3 + 1}/99",
            n % 2,
            ['a"]', "b\\"][n % 2],
        ]
        for n in range(40)
    ]
    path = write(tmp_path, as_text([header, *rows]))
    assert command("study", "draft", path, "--treatment", "arm", "--outcome", "died") == 0
    draft = capsys.readouterr().out
    assert draft.count("LIKELY IDENTIFIER") == 4
    assert not any(value in draft for value in ("P1", "Planted", "example.org", "/99"))
    study = read_study(write(tmp_path, draft, "study.toml"))
    assert (study.seed, study.covariates["ward #"].levels) == (0, ('a"]', "b\\"))


def test_a_draft_leaves_out_a_column_that_gives_the_outcome_away(tmp_path, capsys):
    # Everybody who died did badly. So did the three with a rare sign, which chance can explain.
    rows = [[n % 2, int(n < 100), int(n < 50), int(n < 3)] for n in range(200)]
    data = write(tmp_path, as_text([["drug", "poor", "died", "sign"], *rows]))
    assert command("study", "draft", data, "--treatment", "drug", "--outcome", "poor") == 0
    draft = capsys.readouterr().out
    assert list(read_study(write(tmp_path, draft, "study.toml")).covariates) == ["sign"]
    assert "# died: CHECK" in draft
    rows = [[n % 2, int(n < 100), int(n >= 1000)] for n in range(2000)]
    data = write(tmp_path, as_text([["drug", "died", "young"], *rows]))
    assert command("study", "draft", data, "--treatment", "drug", "--outcome", "died") == 0
    assert 'young = { type = "binary" }' in capsys.readouterr().out


def test_a_draft_suggests_the_nearest_column(capsys):
    arguments = ["--treatment", "followup", "--outcome", "sbp_after"]
    assert command("study", "draft", TUTORIAL / "north.csv", *arguments) == 2
    assert (
        'north.csv has no column "followup". Did you mean "follow_up"?' in capsys.readouterr().err
    )


def test_check_says_what_is_kept_what_is_absent_and_what_would_leave(capsys):
    east = [TUTORIAL / "east.xlsx", "--mapping", TUTORIAL / "east.toml"]
    assert command("site", "check", STUDY, *east) == 0
    screen = " ".join(capsys.readouterr().out.split())
    for phrase in [
        "300 rows, of which 293 are kept 7 left out, ineligible: age",
        "numbers would be this site's own",
        "smoker never recorded here",
        "What would leave this site",
        "Ready:",
    ]:
        assert phrase in screen


def test_check_applies_the_policy(tmp_path, capsys):
    policy = write(tmp_path, "min_rows = 1000", "policy.toml")
    assert command("site", "check", STUDY, TUTORIAL / "north.csv", "--policy", policy) == 2
    screen = capsys.readouterr()
    assert "Ready" not in screen.out
    assert "policy.toml refuses" in screen.err and "min_rows is 1000" in screen.err


def test_check_shows_labels_that_only_look_ineligible_and_values_that_are_clipped(tmp_path, capsys):
    plan = STUDY.read_text().replace("age = { min = 30 }", 'kind = { levels = ["primary"] }')
    plan = plan.replace("[covariates]", "min = 0\nmax = 300\n[covariates]")
    plan += "[privacy]\nepsilon = 1\ndelta = 1e-6\n"
    rows = [["patient_id", "kind", "follow_up", "sbp_after", *COVARIATES]]
    for n in range(62):
        rows.append([n, "primario" if n < 2 else "primary", "nurse", 130, 50, "F", 0, 140, 88])
    command("site", "check", write(tmp_path, plan, "study.toml"), write(tmp_path, as_text(rows)))
    screen = capsys.readouterr().out
    assert '2 left out, ineligible: kind (it holds "primario")' in screen
    assert 'nearer one: 60 of "creatinine"' in screen


def test_check_survives_a_terminal_without_accents():
    east = [TUTORIAL / "east.xlsx", "--mapping", TUTORIAL / "east.toml"]
    done = subprocess.run(
        [sys.executable, "-m", "causalrff", "site", "check", STUDY, *east],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )
    assert rb"P\u0142e\u0107" in done.stdout


def predict(model_file, source, out, *options):
    return command("predict", model_file, source, "--site", "north", "--out", out, *options)


def test_predictions_follow_the_inputs_columns_and_match_the_model(tmp_path, model_file):
    south, mapping = TUTORIAL / "south.csv", TUTORIAL / "south.toml"
    assert predict(model_file, south, tmp_path / "new" / "out.csv", "--mapping", mapping) == 0
    written = pl.read_csv(tmp_path / "new" / "out.csv", infer_schema=False)
    own = pl.read_csv(south, separator=";", skip_lines=2, encoding="cp1252", infer_schema=False)
    assert written.columns == [*own.columns, *ADDED]
    assert written.select(own.columns).equals(own)
    effects = Model.read(model_file).effect(south, "north", mapping)
    np.testing.assert_array_equal(written["effect"].cast(pl.Float64), effects)


def test_predict_owns_up_to_gaps_and_to_patients_unlike_the_studys(tmp_path, capsys, model_file):
    rows = [[age, "F", 0, 150, 1] for age in (29, 30, "", 18, 70)]
    source = write(tmp_path, as_text([COVARIATES, *rows]))
    assert predict(model_file, source, tmp_path / "out.csv") == 0
    notes = capsys.readouterr().err
    assert "1 patient rest on incomplete" in notes and 'left out 2 patients by "age"' in notes


@pytest.mark.parametrize("unseen", "AC")
def test_predict_owns_up_to_what_the_study_never_saw(tmp_path, capsys, unseen):
    plan = (TUTORIAL / "study.toml").read_text(encoding="utf-8")
    ward = 'ward = { type = "categorical", levels = ["A", "B", "C"] }'
    plan = write(tmp_path, plan.replace("[covariates]", f"[covariates]\n{ward}"), "study.toml")
    patients = pl.read_csv(TUTORIAL / "north.csv", infer_schema=False).head(300)
    patients = patients.with_columns(ward=pl.Series(["A", "B", "C"] * 100))
    seen = patients.filter(pl.col("ward") != unseen).with_columns(smoker=0)
    causalrff.simulate(plan, {"north": seen}).save(tmp_path / "result")
    source = write(tmp_path, patients.write_csv())
    assert predict(tmp_path / "result" / "model.npz", source, tmp_path / "out.csv") == 0
    notes = capsys.readouterr().err
    assert notes.count("Nobody in") == notes.count("did not vary") == 1
    assert f'"ward" = "{unseen}". Do not rely on the predictions for 100 such patients' in notes
    assert '"smoker" did not vary' in notes


def test_a_gap_where_training_had_none_takes_a_typical_value(model_file):
    model = Model.read(model_file)
    mean = read_cohort(TUTORIAL / "north.csv", model.study).covariates[:, 0].mean()
    patients = pl.DataFrame({"age": [None, mean, 90]}).with_columns(
        sex=pl.lit("F"), smoker=0, sbp_before=150, creatinine=1
    )
    gap, average, old = model.effect(patients, "north")
    assert abs(gap - average) < abs(gap - old) / 10


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_users_text_stays_text(tmp_path, model_file, name, separator):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=A1", "＝1", '=HYPERLINK("x","y")']
    harmless = ["007", "-1.5", 'a, "b"\nc', "1e3", "NA", "", "Łódź"]
    rows = [[note, 60, "F", 0, 150, 1] for note in formulas + harmless]
    source = write(tmp_path, as_text([["=note", *COVARIATES], *rows]))
    assert predict(model_file, source, tmp_path / name) == 0
    with (tmp_path / name).open(encoding="utf-8", newline="") as file:
        notes = [row[0] for row in csv.reader(file, delimiter=separator)]
    assert notes == [f"'{cell}" for cell in ["=note", *formulas]] + harmless


def test_parquet_keeps_its_types_and_can_become_csv(tmp_path, model_file):
    patients = pl.read_csv(NORTH.encode(), null_values="NA").with_columns(
        seen=date(2024, 5, 1),
        visits=[1, 2],
        smoker=pl.col("smoker") == "yes",
        kind=pl.lit("=x", pl.Categorical),
    )
    patients.write_parquet(source := tmp_path / "in.parquet")
    assert predict(model_file, source, tmp_path / "out.parquet") == 0
    written = pl.read_parquet(tmp_path / "out.parquet").drop(ADDED)
    assert written.schema == patients.schema and written.equals(patients)
    assert predict(model_file, source, tmp_path / "out.csv") == 0
    assert ',2024-05-01,"[1, 2]",\'=x,' in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("content", "out", "options", "phrase"),
    [
        (NORTH, "data.csv", [], "would be lost"),
        (NORTH, "out.xlsx", [], "Name a .csv"),
        (NORTH, "out.csv", ["--site", "nort"], 'Did you mean "north"?'),
        (NORTH.replace("sbp_after", "Effect"), "out.csv", [], 'already has "effect"'),
        (NORTH.replace("N0002,66", "N0002,sixty"), "out.csv", [], 'line 3: "sixty"'),
    ],
    ids=range(5),
)
def test_a_refused_prediction_loses_nothing(
    tmp_path, capsys, model_file, content, out, options, phrase
):
    source, earlier = write(tmp_path, content), write(tmp_path, "earlier", "out.csv")
    assert predict(model_file, source, tmp_path / out, *options) == 2
    assert phrase in capsys.readouterr().err
    assert (source.read_text(), earlier.read_text()) == (content, "earlier")
