"""Patients outside a run's experience, and current drugs that cannot be read."""

import re

import pandas as pd
import pytest

from experiments import predict
from tests.invented import events, patient
from tests.prescribing import (
    AMLODIPINE,
    COMMON,
    LISINOPRIL,
    Page,
    answer,
    command,
    eager,
    marked,
    repeat_run,
)

TREATED, TONIC = [*COMMON, AMLODIPINE], "name:aunt's tonic"
UNKNOWN = ["0389", "5750", "8208", "7802", "3829"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return eager(repeat_run(tmp_path_factory.mktemp("run")).workdir)


def flags(table):
    return table.groupby("patient_id")["flag"].first().to_dict()


@pytest.mark.parametrize("safety", [True, False])
@pytest.mark.parametrize(
    ("codes", "age", "reason"),
    [
        (["25000", "2724", AMLODIPINE], 60, "no diagnosis of icd9:401-405"),
        (TREATED, 17, "a child"),
        ([*TREATED, *UNKNOWN], 60, "mostly unknown codes"),
    ],
)
def test_a_patient_outside_the_cohort_gets_no_recommendation(run, codes, age, reason, safety):
    usual = patient(TREATED, name="usual").assign(age=18)
    table = run.predict(pd.concat([patient(codes).assign(age=age), usual]), safety=safety)
    assert flags(table)["usual"] == ""
    assert flags(table)["new"].startswith(f"outside the training cohort: {reason}")
    assert {*table[table["recommended"] | (table["change"] != "")]["patient_id"]} == {"usual"}


def test_an_earlier_diagnosis_an_unknown_age_and_some_unknown_codes_are_inside(run):
    found = answer(run, ["icd10:I11.9", "25000"], ["2724", "311", *UNKNOWN[:2]])
    assert {*found["flag"]} == {""} and found["recommended"].any()


def test_a_run_on_children_flags_adults(tmp_path):
    frames = [patient(TREATED, name=str(age)).assign(age=age) for age in (9, 40)]
    found = flags(repeat_run(tmp_path, age=12).predict(pd.concat(frames)))
    assert found == {"9": "", "40": "outside the training cohort: an adult"}


def test_outside_the_cohort_a_contraindicated_drug_is_still_stopped(run):
    frame = patient(["25000", LISINOPRIL, AMLODIPINE], ["25000", "9951"])
    found = run.predict(frame, top_k=1).set_index("code")
    assert found["flag"].str.startswith("outside").all() and not found["recommended"].any()
    assert marked(found, "change") == {"C09AA": "stop"}
    assert "angioedema" in found["withheld"]["C09AA"]


def test_a_current_drug_that_cannot_be_read_is_flagged_for_its_patient_alone(run):
    histories = {
        "beside others": [[*TREATED, TONIC]],
        "before a visit with no drugs": [[*TREATED, TONIC], COMMON, COMMON],
        "alone on the last visit": [TREATED, [TONIC]],
        "alone on an earlier visit": [TREATED, [TONIC], COMMON],
        "alone on the first visit": [[TONIC], COMMON],
        "not any more": [[*TREATED, TONIC], TREATED],
        "not since a visit of its own": [TREATED, [TONIC], TREATED],
        "not ever": [TREATED],
    }
    table = run.predict(pd.concat(patient(*own, name=name) for name, own in histories.items()))
    found = {name: "aunt's tonic" in flag for name, flag in flags(table).items()}
    assert found == {name: not name.startswith("not") for name in histories}
    assert table.groupby("patient_id")["recommended"].any().all()


def test_an_unread_drugs_name_stays_text(run, tmp_path, capsys):
    order = "=1+1 | <script>\x1b[2J {{ 7 * 7 }} [bold]"
    frame = patient([*TREATED, TONIC])
    frame.replace({"code": {"aunt's tonic": order}}).to_csv(tmp_path / "in.csv", index=False)
    asking = f"--workdir={run.workdir}", f"--input={tmp_path / 'in.csv'}"
    shown = order.replace("\x1b", r"\x1b").replace(" | ", "| ")
    command(predict, *asking)
    printed = capsys.readouterr()
    assert shown in printed.out and "\x1b" not in printed.out + printed.err
    command(predict, *asking, f"--output={tmp_path / 'out.csv'}", "--explain")
    (flag,) = {*pd.read_csv(tmp_path / "out.csv")["flag"]}
    assert shown in flag and flag[0].isalpha()
    (page,) = map(Page, (tmp_path / "out-explained").glob("*.html"))
    assert shown in page.text and "script" not in page.tags


@pytest.mark.parametrize(
    ("drug", "diagnosis", "flag"),
    [
        ("C03DA01", "2767", "takes spironolactone (C03DA01), which is ruled out by hyperkalaemia"),
        ("C07AB03", "icd9:V221", "takes atenolol (C07AB03), which is ruled out by pregnancy"),
        ("C07AB02", "icd9:V221", ""),  # Metoprolol may go on.
        (LISINOPRIL, "icd9:V221", ""),  # Its label's own row says so.
        ("C03DA01", "2724", ""),
    ],
)
def test_a_ruled_out_current_drug_is_flagged_where_no_label_says_so(run, drug, diagnosis, flag):
    assert "C03DA" not in run.labels and "C07AB" in run.labels
    frame = pd.concat([patient([*COMMON, drug], [*COMMON, diagnosis]), patient(TREATED, name="b")])
    found = flags(run.predict(frame))
    assert (re.sub(r" \(icd9.*|^also takes.*", "", found["new"]), found["b"]) == (flag, "")
    assert ("also takes spironolactone" in found["new"]) == (drug == "C03DA01")
    assert "ruled out" not in flags(run.predict(frame, avoid=drug))["new"]


def months_apart(*visits):
    return events(*[("new", i, f"2020-{1 + 4 * i:02}-01", codes) for i, codes in enumerate(visits)])


def test_a_partial_list_hides_no_current_drug(run):
    """Prednisone is no short course, and the list that has it alone has no antihypertensive."""
    frame = months_apart([*TREATED, LISINOPRIL, TONIC], ["9951", "H02AB07"])
    found = run.predict(frame).set_index("code")
    assert (found["change"]["C09AA"], found["change"]["C08CA"]) == ("stop", "continue")
    assert "aunt's tonic" in found["flag"].iloc[0]
    shown = run.read(frame).visits
    assert shown.sizes("medication").tolist() == [2, 2, 0]


def test_a_contraindicated_drug_that_a_later_list_lacks_is_flagged(run):
    frame = months_apart([*TREATED, LISINOPRIL], [*TREATED, "icd9:V221"])
    assert flags(run.predict(frame))["new"].startswith("takes lisinopril (C09AA03), which is ruled")


def test_two_drugs_of_one_class_are_flagged_and_a_switch_at_the_last_visit_is_not(run):
    both = flags(run.predict(patient([*COMMON, LISINOPRIL, "C09AA02"])))["new"]
    assert "ruled out by major interaction" in both and "enalapril" in both
    switched = patient([*COMMON, LISINOPRIL], [*COMMON, "C09CA01"])
    assert flags(run.predict(switched, visit="last"))["new"] == ""


def test_the_rules_speak_even_where_the_run_knows_no_code(run):
    found = flags(run.predict(patient(["icd9:V221", "C09XA02"])))["new"]
    assert found.startswith("no known code | takes aliskiren (C09XA02), which is ruled out by preg")


def test_nothing_that_lowers_pressure_is_started_in_septic_shock(run):
    assert set(answer(run, [*COMMON, "78552"]).query("recommended").index) <= {"C03CA"}
