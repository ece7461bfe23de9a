"""The safety check as users meet it: after a model that wants every drug, by each way of asking."""

from pathlib import Path

import pandas as pd
import pytest

import ehr_jax
from ehr_jax.terminology.contraindications import load_contraindications
from ehr_jax.terminology.interactions import load_interactions
from experiments import predict
from tests.invented import patient
from tests.prescribing import (
    AMLODIPINE,
    COMMON,
    LISINOPRIL,
    METFORMIN,
    METOPROLOL,
    VERAPAMIL,
    Page,
    answer,
    command,
    eager,
    marked,
    repeat_run,
)

PREGNANT, ANGIOEDEMA = "icd10:Z34.82", "icd10:T78.3XXD"
RENIN, BETA, RATE = {"C09AA", "C09CA"}, {"C07AA", "C07AB"}, {"C08DA", "C08DB"}
EXPECTING = [*COMMON, LISINOPRIL, AMLODIPINE], [*COMMON, PREGNANT]
TODAYS_RULES = f"{load_interactions().source}; {load_contraindications().source}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return eager(repeat_run(tmp_path_factory.mktemp("run")).workdir)


def withheld_for(table, word):
    return {code for code, reason in marked(table, "withheld").items() if word in reason}


@pytest.mark.parametrize(
    ("code", "withheld"),
    [
        (PREGNANT, RENIN),
        ("icd9:V22.1", RENIN),
        (ANGIOEDEMA, {"C09AA"}),
        ("2767", RENIN),
        ("4260", BETA | RATE),
        ("icd10:J45.30", {"C07AA"}),
        ("icd10:I50.23", RATE),
        ("icd10:E11.21", set()),
    ],
)
def test_a_condition_withholds_its_drugs_and_no_others(run, code, withheld):
    found = answer(run, [*COMMON, code])
    assert withheld_for(found, code.replace(".", "")) == withheld
    assert (found["recommended"] == (found["withheld"] == "")).all()
    assert found["recommended"]["C08CA"] and {*found["flag"]} == {""}


def test_the_rules_read_codes_that_the_model_does_not_know(run):
    found, without = answer(run, [*COMMON, ANGIOEDEMA], COMMON), answer(run, COMMON, COMMON)
    assert list(found.attrs["unknown_codes"]["diagnosis"]) == ["icd10:T783XXD"]
    assert found["probability"].equals(without["probability"])
    assert "angioedema (icd10:T783XXD, 2020-01-01)" in found["withheld"]["C09AA"]
    assert "angioedema" in found["cautions"]["C09CA"] and found["recommended"]["C09CA"]


def test_a_passing_condition_holds_for_the_next_visit_but_not_years_later(run):
    assert withheld_for(answer(run, [*COMMON, "2767", METFORMIN]), "hyperkalaemia") == RENIN
    later = answer(run, [*COMMON, "2767", PREGNANT], COMMON, COMMON, COMMON)
    pd.testing.assert_frame_equal(later, answer(run, *[COMMON] * 4))


def test_a_contraindicated_current_drug_is_stopped_by_every_way_of_asking(run, tmp_path, capsys):
    frame = patient(*EXPECTING)
    frame.to_csv(tmp_path / "in.csv", index=False)
    flags = f"--workdir={run.workdir}", f"--input={tmp_path / 'in.csv'}"
    command(predict, *flags, f"--output={tmp_path / 'out.parquet'}", "--explain")
    tables = [run.predict(frame), *run.stream(frame), run.explain(frame)[0].predictions]
    for table in *tables, pd.read_parquet(tmp_path / "out.parquet"):
        found = table.set_index("code")
        assert (found["change"]["C09AA"], found["change"]["C08CA"]) == ("stop", "continue")
        assert withheld_for(found, "pregnancy") == RENIN
        assert not found["recommended"][list(RENIN)].any()
        assert {*found["checked_with"]} == {TODAYS_RULES}
    command(predict, *flags)
    (page,) = map(Page, (tmp_path / "out-explained").glob("*.html"))
    assert "pregnancy" in page.text and TODAYS_RULES in page.text
    assert "pregnancy" in capsys.readouterr().out


def test_without_the_check_nothing_is_withheld_and_the_output_says_so(run, tmp_path):
    found = answer(run, *EXPECTING, safety=False)
    assert found["recommended"].all()
    assert (found[["withheld", "cautions", "interactions", "checked_with"]] == "").all(axis=None)
    assert found["probability"].equals(answer(run, *EXPECTING)["probability"])
    patient(*EXPECTING).to_csv(tmp_path / "in.csv", index=False)
    files = f"--input={tmp_path / 'in.csv'}", f"--output={tmp_path / 'out.csv'}"
    command(predict, f"--workdir={run.workdir}", *files, "--nosafety")
    assert pd.read_csv(tmp_path / "out.csv", index_col="code")["change"]["C09AA"] == "continue"
    with pytest.raises(ehr_jax.UserError, match="need the safety check"):
        answer(run, COMMON, safety=False, max_severity="minor")


def test_timolol_eye_drops_count_against_verapamil(run):
    frame = patient([*COMMON, "name:Timolol 0.5%"], COMMON)
    frame["route"] = frame["system"].map({"name": "eye"})
    options = {"avoid": ["C07AB", "C08DB"], "max_severity": "minor"}
    found = run.predict(frame, **options).set_index("code")
    assert withheld_for(found, "S01ED01") >= {"C08DA"} and not found["recommended"]["C08DA"]
    assert "S01ED01" in run.predict(frame).query("code == 'C08DA'")["interactions"].item()
    # The drops are no beta blocker to continue or stop.
    assert {*found["change"]} == {"", "start"}


def test_a_users_contraindications_replace_ours(run, tmp_path):
    rules = tmp_path / "ward.csv"
    rules.write_text(
        "condition,drugs,action,reason,diagnoses,days\n"
        "swollen ankles,amlodipine C08CA,withhold,makes them worse,icd9:7823,life\n"
    )
    visits = [*COMMON, AMLODIPINE, LISINOPRIL, "7823"], [*COMMON, PREGNANT]
    found = answer(run, *visits, contraindications=rules)
    assert withheld_for(found, "swollen ankles") == {"C08CA"}
    assert (found["change"]["C08CA"], found["change"]["C09AA"]) == ("stop", "continue")
    assert "ward.csv" in found["checked_with"].iloc[0]
    assert answer(run, *visits)["change"]["C09AA"] == "stop"

    patient(*visits).to_csv(tmp_path / "in.csv", index=False)
    flags = f"--workdir={run.workdir}", f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv"
    command(predict, *flags, f"--contraindications={rules}")
    assert pd.read_csv(tmp_path / "out.csv", index_col="code")["change"]["C08CA"] == "stop"
    with pytest.raises(SystemExit, match=r"absent\.csv"):
        command(predict, *flags, f"--contraindications={tmp_path / 'absent.csv'}")


def test_the_output_never_overwrites_the_users_contraindications(run, tmp_path):
    rules = tmp_path / "ward.csv"
    rules.write_text("condition,drugs,action,diagnoses,days\ngout,C03,withhold,icd9:274,life\n")
    patient(COMMON).to_csv(tmp_path / "in.csv", index=False)
    flags = f"--workdir={run.workdir}", f"--input={tmp_path / 'in.csv'}"
    with pytest.raises(SystemExit, match="would overwrite"):
        command(predict, *flags, f"--contraindications={rules}", f"--output={rules}")


def test_a_stored_run_is_checked_with_todays_rules():
    found = answer(eager(Path(__file__).parent / "stored/format-1-csrec"), *EXPECTING)
    assert {*found["checked_with"]} == {TODAYS_RULES}
    assert withheld_for(found, "pregnancy") >= RENIN and found["change"]["C09AA"] == "stop"


def test_a_run_keeps_its_own_list_of_interactions(tmp_path):
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("drug_a,drug_b,severity\nmetformin,amlodipine,major\n")
    trained = repeat_run(tmp_path / "run", ddi_file=str(pairs))
    pairs.unlink()
    visits = [*COMMON, METFORMIN, METOPROLOL, VERAPAMIL], [*COMMON, PREGNANT]
    found = answer(eager(trained.workdir), *visits)
    assert withheld_for(found, METFORMIN) == {"C08CA"}
    assert withheld_for(found, "pregnancy") == RENIN
    assert found["recommended"][["C07AB", "C08DA"]].all()
    assert found["checked_with"].str.startswith("pairs.csv").all()
