"""Which visit a recommendation is for, what carries over to it, and what would change."""

import numpy as np
import pandas as pd
import pytest

import ehr_jax
from experiments import predict
from tests.invented import patient
from tests.prescribing import (
    AMLODIPINE,
    COMMON,
    LISINOPRIL,
    LITHIUM,
    LOSARTAN,
    METFORMIN,
    METOPROLOL,
    answer,
    command,
    eager,
    marked,
    repeat_run,
)

SWITCHED = [*COMMON, METOPROLOL], [*COMMON, AMLODIPINE]
BLANK, AMOXICILLIN = [""], "J01CA04"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return repeat_run(tmp_path_factory.mktemp("run"))


def diagnoses_read(run, *visits, visit=""):
    """Those that the model is shown at the visit to prescribe for."""
    shown = run.read(patient(*visits), visit=visit).visits
    columns = shown.codes["diagnosis"][shown.last].indices
    return {shown.vocabularies["diagnosis"][i].removeprefix("icd9:") for i in columns}


@pytest.mark.parametrize(
    ("visits", "visit", "visit_id", "repeated"),
    [
        (SWITCHED, "", "next", "C08CA"),
        (SWITCHED, "next", "next", "C08CA"),
        (SWITCHED, "last", "new1", "C07AB"),
        ([*SWITCHED, COMMON], "", "new2", "C08CA"),
        ([*SWITCHED, COMMON], "last", "new2", "C08CA"),
        ([*SWITCHED, COMMON], "next", "next", "C08CA"),
        ([*SWITCHED, BLANK], "", "new2", "C08CA"),
        ([*SWITCHED, BLANK], "next", "next", "C08CA"),
        ([*SWITCHED, COMMON, COMMON], "", "new3", "C08CA"),
        ([*SWITCHED, [*COMMON, AMOXICILLIN]], "", "next", "C08CA"),
    ],
)
def test_the_visit_that_is_answered_for(run, visits, visit, visit_id, repeated):
    found = answer(run, *visits, visit=visit)
    assert {*found["visit_id"]} == {visit_id}
    assert marked(found, "change") == {repeated: "continue"}


def test_each_patient_gets_their_own_visit(run):
    histories = {"a": SWITCHED, "b": [COMMON], "c": [[*COMMON, METFORMIN]], "d": [COMMON, BLANK]}
    frames = [patient(*visits, name=name) for name, visits in histories.items()]
    together = run.predict(pd.concat(frames))
    visit_ids = together.groupby("patient_id")["visit_id"].first().to_dict()
    assert visit_ids == {"a": "next", "b": "b0", "c": "next", "d": "d1"}
    pd.testing.assert_frame_equal(together, pd.concat(map(run.predict, frames), ignore_index=True))


def test_lasting_diagnoses_carry_over_and_passing_ones_do_not(run):
    pneumonia, cystitis, earlier = "486", "5990", ["4019", "311", METOPROLOL]
    latest = ["icd10:I10", "25000", pneumonia, cystitis]
    assert diagnoses_read(run, earlier, [*latest, METOPROLOL]) == {"4019", "25000"}
    assert diagnoses_read(run, earlier, latest, BLANK) == {"4019", "25000"}
    assert diagnoses_read(run, earlier, latest, visit="next") == {"4019", "25000"}
    assert diagnoses_read(run, earlier, latest) == {"4019", "25000", pneumonia, cystitis}
    assert diagnoses_read(run, earlier, latest, BLANK, visit="last") == set()


def test_the_cohorts_condition_carries_over_from_any_earlier_visit(run):
    assert diagnoses_read(run, COMMON, ["311"], ["2449", METOPROLOL]) == {"4019", "2449"}


def test_the_next_visit_comes_after_the_usual_gap_and_the_patient_ages(run):
    shown = run.read(patient(*SWITCHED).assign(age=70, sex="F")).visits
    assert 365 <= np.diff(shown.times)[-1] / np.timedelta64(1, "D") <= 366
    assert (shown.ages[-1], shown.sexes[-1]) == (pytest.approx(71, abs=0.01), "F")


def test_a_blank_last_visit_is_not_reported_as_left_out(run):
    def left_out(*visits):
        return any("Left out" in line for line in run.read(patient(*visits)).summary())

    assert not left_out(*SWITCHED, BLANK)
    assert left_out(BLANK, *SWITCHED)


def test_change_compares_the_recommended_set_with_the_current_drugs(run):
    on_two = [*COMMON, METOPROLOL, AMLODIPINE]
    found = answer(eager(run.workdir), on_two, avoid=["C03", "C08D", "C07AA", "losartan"])
    assert marked(found, "change") == {"C07AB": "continue", "C08CA": "continue", "C09AA": "start"}
    silent = ehr_jax.load(run.workdir)
    silent.checkpoint.ensemble.decoder["threshold"] = 2
    # A drug to stop is listed however few labels are asked for.
    found = silent.predict(patient(on_two), top_k=1).set_index("code")
    assert marked(found, "change") == {"C07AB": "stop", "C08CA": "stop"}
    assert not found["recommended"].any()


@pytest.mark.parametrize("visit", ["", "last", "next"])
def test_a_visit_with_no_drugs_ends_neither_losartan_nor_lithium(run, visit):
    wanting = eager(run.workdir)
    found = answer(wanting, [*COMMON, LOSARTAN], COMMON, COMMON, visit=visit)
    assert LOSARTAN in found["withheld"]["C09AA"]
    assert (found["change"]["C09CA"], found["change"]["C09AA"]) == ("continue", "")
    found = answer(wanting, [*COMMON, LITHIUM], COMMON, COMMON, visit=visit)
    assert LITHIUM in found["withheld"]["C09AA"] and not found["recommended"]["C09AA"]


def test_after_a_switch_to_losartan_no_ace_inhibitor_is_offered(run):
    found = answer(eager(run.workdir), [*COMMON, LISINOPRIL], [*COMMON, LOSARTAN])
    assert (found["change"]["C09CA"], found["change"]["C09AA"]) == ("continue", "")


@pytest.mark.parametrize(("first", "second"), [("", "last"), ("last", "next"), ("next", "last")])
def test_patients_that_were_read_once_serve_another_visit(run, first, second):
    frame = pd.concat([patient(*SWITCHED, name="a"), patient(*SWITCHED, BLANK, name="b")])
    for ids in (), "b":
        patients = run.read(frame, ids, visit=first)
        for asked, meant in (second, second), ("", first):
            expected = run.predict(run.read(frame, ids, visit=meant))
            pd.testing.assert_frame_equal(run.predict(patients, visit=asked), expected)


def test_explain_and_the_command_take_the_visit(run, tmp_path):
    (explanation,) = run.explain(patient(*SWITCHED), visit="last")
    assert {*explanation.predictions["visit_id"]} == {"new1"}
    patient(*SWITCHED).to_csv(tmp_path / "in.csv", index=False)
    flags = f"--workdir={run.workdir}", f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv"
    for visit, visit_id in ([], "next"), (["--visit=last"], "new1"):
        command(predict, *flags, *visit)
        assert {*pd.read_csv(tmp_path / "out.csv")["visit_id"]} == {visit_id}
    with pytest.raises(SystemExit, match="Unknown visit 'nxt'"):
        command(predict, *flags, "--visit=nxt")
