"""Trained runs on new patients, through the Python API and the commands."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ehr_jax
from ehr_jax.prediction import occlusion
from ehr_jax.terminology.interactions import load_interactions
from ehr_jax.training import scoring
from experiments import evaluate, predict
from tests import prescribing
from tests.invented import events, hospital, patient, small
from tests.prescribing import Page, command

FRAME = hospital(150)
MODELS = ("csrec", "shgt")
SICK = ["4019", "42731", "4280", "25000"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    trained = {}
    for model in MODELS:
        folder = tmp_path_factory.mktemp(model)
        FRAME.to_csv(folder / "events.csv", index=False)
        settings = small(model) | {"epochs": 12, "learning_rate": 0.02}
        trained[model] = ehr_jax.train(
            model, folder / "events.csv", workdir=folder / "run", seeds=[3, 5], settings=settings
        )
        (folder / "events.csv").unlink()
    return trained


@pytest.fixture(params=MODELS)
def run(request, runs):
    return runs[request.param]


def scores(table):
    return table.pivot(index="patient_id", columns="code", values="probability")


def test_a_new_process_repeats_the_runs_own_scores(run, tmp_path):
    own = pd.read_parquet(run.workdir / "predictions.parquet").query("seed == 5")
    own = own.drop_duplicates("patient_id", keep="last").set_index("patient_id")
    target = FRAME["patient_id"].map(own["visit_id"]).dropna()
    given = FRAME.loc[target.index]
    given = given[
        given["visit_id"] <= target if "recommended" in own else given["visit_id"] < target
    ]
    given.to_csv(tmp_path / "in.csv", index=False)
    shutil.copytree(run.workdir / "checkpoints", tmp_path / "moved" / "checkpoints")
    flags = "--workdir=moved --input=in.csv --output=out.parquet --seed=5 --raw --top_k=200"
    flags += " --visit=last --nosafety" if "recommended" in own else ""
    subprocess.run(
        [sys.executable, "-m", "experiments.predict", *flags.split()], cwd=tmp_path, check=True
    )
    table = pd.read_parquet(tmp_path / "out.parquet")
    expected = own.explode(["codes", "scores"]).pivot(columns="codes", values="scores")
    np.testing.assert_allclose(scores(table), expected.astype(float), atol=1e-5)
    if "recommended" in own:
        found = table[table["recommended"]].groupby("patient_id")["code"].agg(sorted).to_dict()
        assert found == {p: list(codes) for p, codes in own["recommended"].items() if len(codes)}


def test_alone_in_a_batch_and_streamed_are_the_same(run, monkeypatch):
    together = run.predict(FRAME, top_k=50)
    alone = run.predict(FRAME.query("patient_id == 'p7'"), top_k=50)
    np.testing.assert_allclose(scores(alone), scores(together).loc[["p7"]], atol=1e-5)
    monkeypatch.setattr(scoring, "_MANY_VISITS", 10)
    monkeypatch.setattr(scoring, "CHUNK_EXAMPLES", 64)
    assert len(list(run.stream(FRAME))) == 3
    np.testing.assert_allclose(scores(run.predict(FRAME, top_k=50)), scores(together), atol=1e-5)


def test_default_is_the_calibrated_mean_of_the_seeds(run):
    def ask(**options):
        return scores(run.predict(patient(SICK, SICK), top_k=50, **options)).to_numpy()

    mean = (ask(seed=3, raw=True) + ask(seed=5, raw=True)) / 2
    np.testing.assert_allclose(ask(raw=True), mean, rtol=1e-5)
    slope, intercept, _ = run.checkpoint.ensemble.calibration
    np.testing.assert_allclose(
        ask(), 1 / (1 + (1 / mean - 1) ** slope / np.exp(intercept)), rtol=1e-4
    )
    with pytest.raises(ehr_jax.UserError, match=r"seeds are \[3, 5\]"):
        ask(seed=0)


def test_icd10_and_drug_names_mean_the_same(run):
    plain = patient(["4019", "25000", "C07AB02"], ["4019"])
    named = patient(["icd10:I10", "icd10:E11.9", "C07AB02"], ["icd10:I10"])
    named.loc[named["kind"] == "medication", ["code", "system"]] = "Lopressor 25 mg", "name"
    pd.testing.assert_frame_equal(run.predict(named), run.predict(plain))


def test_unknown_codes_are_listed_and_a_patient_with_no_other_is_flagged(run):
    unmapped = patient(["C07AB02"], name="c").assign(code="elixir of life", system="name")
    frame = pd.concat([patient(["4019", "0389"], name="a"), patient(["0389"], name="b"), unmapped])
    table = run.predict(frame)
    assert table.attrs["unknown_codes"]["diagnosis"] == {"icd9:0389": 2}
    assert table.attrs["unmapped_drugs"] == {"elixir of life": 1}
    flagged = table[table["flag"].str.startswith("no known code")]
    assert (
        list(flagged["patient_id"])
        == ["b", "c"]
        == list(table.query("patient_id != 'a'").patient_id)
    )
    assert flagged[["rank", "code", "probability"]].isna().all(axis=None)
    assert flagged["flag"].iloc[0] == "no known code"
    assert [flag.split(" | ")[0] for flag in run.predict(unmapped)["flag"]] == ["no known code"]
    known = run.predict(patient(["4019"], name="a"))
    np.testing.assert_allclose(scores(table.query("patient_id == 'a'")), scores(known), atol=1e-6)


def test_a_finer_code_counts_as_the_category_that_the_run_knows(run):
    coarse, fine = (patient(["4019", code], ["4019"]) for code in ("311", "3110"))
    pd.testing.assert_frame_equal(run.predict(fine), run.predict(coarse))


def test_patients_belong_to_the_run_that_read_them(runs):
    patients = runs["csrec"].read(FRAME, "p12")
    assert list(patients.visits.patient_ids) == ["p12"]
    with pytest.raises(ehr_jax.UserError, match="Another run"):
        runs["shgt"].predict(patients)


def test_repeated_avoid_flags_add_up(runs, tmp_path):
    patient(SICK).to_csv(tmp_path / "in.csv", index=False)
    files = f"--input={tmp_path / 'in.csv'}", f"--output={tmp_path / 'out.csv'}"
    command(
        predict, f"--workdir={runs['csrec'].workdir}", *files, "--avoid=Lasix,C07", "--avoid=C09"
    )
    assert list(pd.read_csv(tmp_path / "out.csv")["code"]) == ["C08DB"]


def test_recurring_marks_the_patients_own_codes(runs):
    table = runs["shgt"].predict(patient(["4019"], ["311"]), top_k=50)
    assert {*table[table["recurring"]]["code"]} == {"icd9:4019", "icd9:311"}
    assert table.set_index("code")["name"]["icd9:4019"] == "Unspecified essential hypertension"


@pytest.mark.parametrize(
    "option",
    [
        {"avoid": "C07"},
        {"max_severity": "minor"},
        {"contraindications": "rules.csv"},
        {"safety": False},
        {"visit": "last"},
    ],
    ids=str,
)
def test_a_run_for_diagnoses_refuses_the_options_for_drugs(runs, option):
    with pytest.raises(ehr_jax.UserError, match=f"Leave out {next(iter(option))}"):
        runs["shgt"].predict(patient(["4019"]), **option)


def test_for_the_last_visit_its_own_drugs_are_ignored(runs):
    def ask(*last):
        return runs["csrec"].predict(patient([*SICK, "C09AA03"], last), visit="last")

    pd.testing.assert_frame_equal(ask(*SICK, "C03CA01"), ask(*SICK))
    pd.testing.assert_frame_equal(ask("C03CA01"), ask(""))


@pytest.fixture(scope="module")
def eager(runs):
    return prescribing.eager(runs["csrec"].workdir)


def recommended(run, earlier=("C01BD01",), avoid=(), **options):
    frame = patient([*SICK, *earlier], SICK)
    table = run.predict(frame, avoid=["C03", "losartan", *avoid], **options)
    return table[table["recommended"]].set_index("code")["interactions"]


def test_recommendations_show_interactions_with_each_other_and_earlier_drugs(eager):
    notes, rules = recommended(eager, top_k=1, max_severity="major"), load_interactions()
    assert {*notes.index} == {"C07AB", "C08DB", "C09AA"}
    for partner, role in ("C08DB", "(recommended)"), ("C01BD01", "previous visit"):
        (sentence,) = (part for part in notes["C07AB"].split(" | ") if partner in part)
        rule = rules.between("C07AB", partner)[0]
        assert all(word in sentence for word in (role, rule.severity, rule.mechanism, rules.source))
    assert notes["C09AA"] == ""


def test_an_earlier_drug_that_is_a_label_counts_until_it_is_avoided(eager):
    on_verapamil, on_lisinopril = ["C08DA01"], ["C09AA03"]
    assert "C08DA01" in recommended(eager, on_verapamil, max_severity="major")["C07AB"]

    def renin_blockers(**options):
        table = eager.predict(
            patient([*SICK, *on_lisinopril], SICK), max_severity="moderate", **options
        )
        return [code for code in table[table["recommended"]]["code"] if code.startswith("C09")]

    assert renin_blockers() == ["C09AA"]
    assert renin_blockers(avoid="lisinopril") == ["C09CA"]


def test_limits_on_the_recommended_set(eager):
    assert {*recommended(eager, avoid=["metoprolol", "c09"]).index} == {"C08DB"}
    assert {*recommended(eager, max_severity="none").index} == {"C09AA"}
    assert len(recommended(eager, max_severity="major")) == 3
    assert len({*recommended(eager).index} & {"C07AB", "C08DB"}) == 1
    withheld = eager.predict(patient([*SICK, "C01BD01"], SICK), max_severity="none", top_k=1)
    assert "C01BD01" in withheld.query("code == 'C07AB' and not recommended")["interactions"].item()
    likelier = recommended(eager, earlier=()).index.drop("C09AA")[0]
    assert {*recommended(eager, earlier=(), max_severity="none").index} == {likelier, "C09AA"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"avoid": ["metoprolal"]}, "neither a known drug"),
        ({"avoid": ["lisinopril metoprlol"]}, "neither a known drug"),
        ({"avoid": ["C90AA"]}, "nor a known ATC code"),
        ({"avoid": ["C07", "C08", "C09"]}, "Every label"),
        ({"max_severity": "severe"}, "Unknown severity"),
    ],
)
def test_a_mistaken_limit_is_refused(eager, mistake, message):
    with pytest.raises(ehr_jax.UserError, match=message):
        recommended(eager, **mistake)


def test_removing_the_top_causes_moves_the_score_more_than_removing_random_ones(run):
    rng, drops = np.random.default_rng(0), []
    some = FRAME[FRAME["patient_id"].isin([f"p{i}" for i in range(12)])]
    # At a visit to come, a cause may be a diagnosis that carried over, and so is in no row.
    asked = "last" if run.config.task.name == "medication" else ""
    for explanation in run.explain(some, top_k=1, visit=asked):
        own = some[some["patient_id"] == explanation.patient_id]
        code, before = explanation.predictions.iloc[0][["code", "probability"]]
        causes = explanation.causes.query("code == @code and kind != 'visit'")

        def drop(removed, own=own, code=code, before=before):
            gone = np.zeros(len(own), bool)
            for visit, cause in zip(removed["visit_id"], removed["cause"], strict=True):
                gone |= (own["visit_id"] == visit) & own["code"].str.startswith(
                    cause.split(":")[-1]
                )
            return before - scores(run.predict(own[~gone], top_k=50, visit=asked))[code].item()

        assert drop(causes.head(1)) == pytest.approx(causes["effect"].iloc[0], abs=1e-4)
        drops.append([drop(causes.head(2)), abs(drop(causes.sample(2, random_state=rng)))])
    top, random = np.mean(drops, axis=0)
    assert top > 1.5 * random


def test_a_reason_never_reads_as_no_effect():
    causes = pd.DataFrame({"cause": ["a", "b", "c"], "effect": [0.02, 0.0004, -0.1]})
    causes = causes.assign(code="x", kind="diagnosis", cause_name="name", visit_id="v")
    assert occlusion.reasons(causes, "x") == "a name at visit v (+2.0 points)"


def test_case_study_has_attention_that_sums_to_one_and_a_row_per_visit(runs):
    run = runs["csrec"]
    visits = run.read(patient([*SICK, "C07AB02", "C09AA03"], SICK[:3])).visits
    attention, selection = run._predictor(None).heatmaps(visits)
    assert attention.values.shape == (len(attention.rows), len(attention.columns)) == (3, 2)
    np.testing.assert_allclose(attention.values.sum(axis=0), 1, rtol=1e-5)
    assert selection.columns == ["diagnosis", "medication", "procedure"]
    np.testing.assert_array_equal(selection.values > 0, [[1, 0, 0], [1, 1, 0]])


def test_ids_stay_text_and_a_page_holds_one_patient(run, tmp_path):
    ids = ["=1+1", "<script>alert(1)</script>", "../../up", "-1234567"]
    frame = pd.concat([patient([*SICK, "C07AB02"], SICK, name=name) for name in ids])
    frame.to_csv(tmp_path / "in.csv", index=False)
    flags = f"--workdir={run.workdir}", f"--input={tmp_path / 'in.csv'}"
    command(predict, *flags, f"--output={tmp_path / 'out.csv'}", "--explain")
    for name in "out.csv", "out-explained/causes.csv":
        written = pd.read_csv(tmp_path / name, dtype=str)
        assert {*written["patient_id"]} == {"'=1+1", *ids[1:]}
    pages = [Page(path) for path in (tmp_path / "out-explained").glob("*.html")]
    assert sorted([name for name in ids if name in page.text] for page in pages) == sorted(
        [n] for n in ids
    )
    assert not any(page.tags & {"script", "link", "img"} for page in pages)
    assert all("not a medical device" in page.text for page in pages)

    command(predict, *flags, f"--output={tmp_path / 'out.json'}")
    assert {row["patient_id"] for row in json.loads((tmp_path / "out.json").read_text())} == {*ids}


def test_prints_a_table_for_the_example_input(run, capsys, pytestconfig):
    example = pytestconfig.rootpath / "data" / "examples" / "events.csv"
    command(
        predict, f"--workdir={run.workdir}", f"--input={example}", "--patients=ben", "--top_k=2"
    )
    printed = capsys.readouterr()
    best = run.predict(example, top_k=2).query("patient_id == 'ben'")["code"]
    assert all(word in printed.out for word in ("Patient ben", *best))
    assert "Patient ada" not in printed.out
    assert "icd9:0389 (1)" in printed.err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--output=in.csv", "would overwrite"),
        ("--output=out.txt", "must end in"),
        ("--workdir=.", "no finished run"),
        ("--patients=nobody", "no patient 'nobody'"),
        ("--input=", "Give --input"),
    ],
)
def test_a_mistake_gets_a_message(runs, tmp_path, monkeypatch, flag, message):
    monkeypatch.chdir(tmp_path)
    patient(SICK).to_csv("in.csv", index=False)
    with pytest.raises(SystemExit, match=message):
        command(predict, f"--workdir={runs['shgt'].workdir}", "--input=in.csv", flag)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_scoring_a_long_history_elsewhere_pads_it_little(runs, monkeypatch):
    run, slots = ehr_jax.load(runs["csrec"].workdir), []

    def note(ready, batch):
        slots.append(batch.visits)
        return np.full((1, len(batch.newest), len(run.labels)), 0.5)

    monkeypatch.setattr(run._scorer, "_probabilities", note)
    visits = [("long", f"v{i}", f"{1800 + i}-01-01", [*SICK, "C07AB02"]) for i in range(200)]
    run.evaluate(events(*visits))
    assert slots == [200] * len(run.config.seeds)


def test_scoring_elsewhere_repeats_the_test_scores_and_reports_coverage(run, tmp_path):
    split = pd.read_parquet(run.workdir / "split.parquet").query("split == 'test'")
    test = FRAME[FRAME["visit_id"].isin(split["visit_id"])]
    pd.testing.assert_frame_equal(run.evaluate(test).scores, run.scores, atol=1e-6)

    test.replace({"code": {"4280": "0389"}}).to_csv(tmp_path / "other.csv", index=False)
    source = "--dataset=table", f"--data_dir={tmp_path / 'other.csv'}"
    command(evaluate, f"--workdir={run.workdir}", *source, f"--output={tmp_path / 'out.json'}")
    cohort = json.loads((tmp_path / "out.json").read_text())["cohort"]
    assert cohort["outside_vocabulary"]["diagnosis"] == (test["code"] == "4280").sum()


def test_scoring_elsewhere_leaves_out_those_that_training_saw(run):
    evaluation, parts = run.evaluate(FRAME), run.metrics["cohort"]["split"]
    pd.testing.assert_frame_equal(evaluation.scores, run.scores, atol=1e-6)
    seen = parts["train"]["patients"] + parts["validation"]["patients"]
    assert evaluation.metrics["seen_left_out"] == seen

    split = pd.read_parquet(run.workdir / "split.parquet").query("split == 'validation'")
    validation = FRAME[FRAME["patient_id"].isin(split["patient_id"])]
    with pytest.raises(ehr_jax.UserError, match="keep_seen"):
        run.evaluate(validation)
    kept = run.evaluate(validation, keep_seen=True).metrics["cohort"]["split"]["test"]
    assert kept == parts["validation"]


def test_a_run_keeps_its_drug_map_and_never_does_without(tmp_path):
    drug_map = tmp_path / "map.csv"
    drug_map.write_text("name,atc\nhouse blend,C07AB02\n")
    run = ehr_jax.train(
        "repeat", FRAME, task="medication", workdir=tmp_path / "run", drug_map=str(drug_map)
    )
    drug_map.unlink()
    patient = events(("new", "v0", "2001-01-01", ["C07AB02"]), ("new", "v1", "2002-01-01", SICK))
    patient.loc[patient["kind"] == "medication", ["code", "system"]] = "house blend", "name"
    assert [*run.predict(patient).query("recommended")["code"]] == ["C07AB"]
    (run.workdir / "trained-with-map.csv").unlink()
    with pytest.raises(ehr_jax.UserError, match=r"map\.csv, which is gone"):
        run.predict(patient)
