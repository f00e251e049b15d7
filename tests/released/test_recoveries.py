"""Release 0.1.0's replies give patients away, which shows that the recoveries work.

The replies are those of a site of 120 generated patients under default settings, as
`causalrff site audit --entries` printed them.
"""

import csv
import json
from pathlib import Path

import numpy as np

from tests.released.recoveries import lone_patients, outcomes_from_weights

SITE = Path(__file__).parent / "format1/small-site"
ENTRIES = map(json.loads, (SITE / "entries.jsonl").read_text().splitlines())
REPLIES = {entry["subject"]: entry["reply"] for entry in ENTRIES}
ROWS = list(csv.DictReader((SITE / "rows.csv").read_text().splitlines()))


def test_a_patient_who_alone_has_a_level_in_an_arm_gives_their_whole_row():
    reply = REPLIES["describe"]
    control, treated = map(lone_patients, reply["counts"], reply["means"], reply["products"])
    (patient,) = (row for row in ROWS if row["stage"] == "III")
    assert patient["drug"] == "1" and not control

    # The columns: smoker, stages II and III, x0 to x5, eight marks of a missing value, and days.
    numbers = [float(patient[f"x{index}"]) for index in range(6)]
    row = [float(patient["smoker"]), 0, 1, *numbers, *[0] * 8, float(patient["days"])]
    (found,) = treated.values()
    np.testing.assert_allclose(found, row, rtol=0, atol=1e-9)


def test_whoever_knows_the_covariates_and_arms_gets_all_120_outcomes():
    # The coordinator's own request, applied to the covariates and arms. It holds no outcome.
    known = np.load(SITE / "known.npz")
    weights = np.array(REPLIES["probe"]["mean"][: known["design"].shape[1]])
    standardised = outcomes_from_weights(known["design"], weights, known["noise"])
    found = known["outcome_mean"] + known["outcome_sd"] * standardised
    assert len(ROWS) == 120
    assert found.round(2).tolist() == [float(row["days"]) for row in ROWS]
