import csv

from tests.server.pipeline.studies import STAGE, plan, run, sites


def test_predict_marks_a_patient_outside_the_study_and_repeats_its_doubts(cli, tmp_path):
    cohorts = sites()
    for each in cohorts.values():
        each.covariates[:, STAGE] = each.covariates[:, STAGE].clip(max=1)
    run(plan(), cohorts).save(tmp_path)
    patients, out = tmp_path / "patients.csv", tmp_path / "out.csv"
    patients.write_text("age,smoker,stage,weight\n60,0,I,75\n999,0,I,75\n200,0,I,75\n60,0,III,75\n")
    said = cli("predict", tmp_path / "model.npz", patients, "--site", "a", "--out", out)
    with out.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["outside"].lower() for row in rows] == ["false", "true", "true", "false"]
    assert rows[1]["effect"] == rows[2]["effect"]
    assert "marks 2 patients" in said and "heterogeneity_unconfirmed" in said
    assert 'Nobody in the study had "stage" = "III"' in said
