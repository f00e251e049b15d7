"""A site's own names, codes and units; eligibility; and patients' ids."""

import numpy as np
import pytest

from causalrff.common.data.mapping import MAPPING_TEMPLATE
from tests.common.data.clinic import CLEAN, COVARIATES, HEADER, assert_same, read, refusal


def test_names_codes_and_units(tmp_path):
    mapping = """
        [DRUG]
        column = "farmaco"
        values = { "1" = "N", "2" = "Y" }
        [age]
        column = "mesi"
        scale = 0.08333333333333333
        missing = [9999, "ignoto"]
        [dose]
        offset = -1
        values = { "<2" = 1.5 }
        [smoker]
        values = { "sì" = true }
        missing = ["9"]
        [a_column_of_another_study]
        scale = 2
    """
    text = (
        "Farmaco,died,mesi,dose,smoker,ward\n2.0,1,840,<2,SÌ,Médecine générale\n"
        "1,0,660,13.25,no,Day unit\n1,1,9999.0,4,9,3\n"
    )
    assert_same(read(tmp_path, text, mapping), read(tmp_path, CLEAN))
    assert_same(read(tmp_path, text.replace("9999.0", "Ignoto"), mapping), read(tmp_path, CLEAN))


def test_the_template_changes_nothing_and_its_examples_are_valid(tmp_path):
    assert_same(read(tmp_path, CLEAN, MAPPING_TEMPLATE), read(tmp_path, CLEAN))
    top, examples = MAPPING_TEMPLATE.split("format = 1")
    live = top + examples.replace("\n# ", "\n")
    assert np.isnan(read(tmp_path, CLEAN.encode("cp1250"), live).covariates[:, 2]).all()


def test_codes_can_swap_the_studys_labels_but_do_not_mix_with_them(tmp_path):
    swapped = read(tmp_path, CLEAN, '[died]\nvalues = { "0" = "1", "1" = "0" }')
    assert list(swapped.outcome) == [0, 1, 0]
    assert 'line 3: "0"' in refusal(tmp_path, CLEAN, '[died]\nvalues = { "1" = "0", "2" = "1" }')


def test_a_covariate_that_a_site_never_records(tmp_path):
    text = CLEAN.replace("dose", "other")
    assert "recorded = false" in refusal(tmp_path, text)
    expected = np.array(COVARIATES)
    expected[:, 1] = np.nan
    cohort = read(tmp_path, text, "[dose]\nrecorded = false")
    np.testing.assert_array_equal(cohort.covariates, expected)


@pytest.mark.parametrize(
    ("mapping", "phrase"),
    [
        ("[age]\nscael = 2", 'age.scael: unknown key. Did you mean "scale"?'),
        ("[aeg]\nscale = 2", 'aeg: the study has no such column. Did you mean "age"?'),
        ('[eta]\ncolumn = "age"', 'eta: the study has no such column. Did you mean "age"?'),
        ('decimel = ","', 'decimel: unknown key. Did you mean "decimal"?'),
        ('age = "eta"', "[age]"),
        ("[age]\nscale = 0", "scale cannot be 0"),
        ("[age]\n[AGE]", "two tables"),
        ("[ward]\nscale = 2", "ward.scale"),
        ('[drug]\nvalues = { "Y" = "aspirin" }', "site's code on the left"),
        ('[dose]\nvalues = { "low" = "small" }', "must map to a number"),
        ("[drug]\nrecorded = false", "Only a covariate"),
        ('[dose]\ncolumn = "age"', 'both read the column "age"'),
        ('encoding = "hex"', "not an encoding"),
        ("format = 2", "newer version"),
    ],
)
def test_a_faulty_mapping(tmp_path, mapping, phrase):
    message = refusal(tmp_path, CLEAN, mapping)
    assert "mapping.toml" in message and phrase in message


def test_each_row_is_counted_under_the_first_reason_that_applies(tmp_path):
    text = HEADER.replace("\n", ",consent\n") + (
        "Y,1,18,1,1,3,TRUE\n"  # kept: bounds are inclusive
        "Y,1,17,oops,1,3,no\n"  # too young, so the dose is no fault
        "Y,1,,1,1,3,Y\n"  # not known to be old enough
        "Y,1,200,1,1,3,Y\n"
        "Y,,40,1,1,3,withdrawn\n"
        "Heparin,1,40,1,1,3,Y\n"
        "N,,40,1,1,3,1\n"
    )
    eligibility = {
        "age": {"min": 18, "max": 100},
        "consent": {"levels": ["Y"]},
        "drug": {"levels": ["Y", "N"]},
    }
    cohort = read(tmp_path, text, eligibility=eligibility)
    assert cohort.excluded == (3, 1, 1, 0)
    assert list(cohort.covariates[:, 0]) == [18, 40]


def test_a_slip_is_a_fault_and_not_an_exclusion(tmp_path):
    eligibility = {"age": {"min": 18}, "ward": {"levels": ["Day unit"]}}
    message = refusal(tmp_path, CLEAN + "Y,1,4O,1,1,3\nY,1,40,1,1,Day\n", eligibility=eligibility)
    assert 'line 5: "4O"' in message and 'line 6: "Day"' in message


def test_ids_refuse_duplicates_and_stay_out_of_the_cohort(tmp_path):
    def with_ids(*ids):
        return "".join(map("{},{}\n".format, ["mrn", *ids], CLEAN.splitlines()))

    assert_same(read(tmp_path, with_ids("a1", "a2", "a3"), id="mrn"), read(tmp_path, CLEAN))
    message = refusal(tmp_path, with_ids("7", "", " 7.0"), id="mrn")
    assert 'a duplicate patient in 2 rows\n      line 2: "7"; line 4: "7"' in message
    assert "no patient id in 1 row" in message
    only_one_is_eligible = {"age": {"min": 60}}
    cohort = read(tmp_path, with_ids("7", "7", ""), id="mrn", eligibility=only_one_is_eligible)
    assert len(cohort.outcome) == 1
