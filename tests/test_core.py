"""The seams that later work leans on: chunks, states, kinds of event and stored formats."""

import dataclasses
import json
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest

import ehr_jax
from ehr_jax import readers, registry
from ehr_jax.cohort.gather import gather_visits
from ehr_jax.cohort.split import TEST, TRAIN
from ehr_jax.cohort.visits import ORDERS, RECIPROCAL_RANK
from ehr_jax.config.run import RunConfig
from ehr_jax.evaluation.evaluate import evaluate
from ehr_jax.prediction.patients import NewPatients
from ehr_jax.training import ownership, scoring
from ehr_jax.training.fit import fit
from ehr_jax.training.prepare import prepare
from ehr_jax.training.trainer import Trainer
from ehr_jax.training.validation import Validation
from tests.invented import cohort_of, config_for, events, hospital
from tests.tiny import TINY, TinyConfig

FRAME = hospital(150)


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    ehr_jax.register(TINY)


def numbers(path):
    found = json.loads(path.read_text()) | {"timing": None}
    return dict(jax.tree.leaves_with_path(found))


@pytest.mark.parametrize(("model", "task"), [("tiny", "medication"), ("repeat", "diagnosis")])
def test_the_size_of_a_chunk_changes_no_result(model, task, tmp_path, monkeypatch):
    whole = ehr_jax.train(model, FRAME, task=task, workdir=tmp_path / "whole", seeds=[0, 1])
    monkeypatch.setattr(scoring, "CHUNK_EXAMPLES", 4)
    cut = ehr_jax.train(model, FRAME, task=task, workdir=tmp_path / "cut", seeds=[0, 1])
    for name in "metrics.json", "aggregates.json":
        assert numbers(cut.workdir / name) == pytest.approx(numbers(whole.workdir / name), abs=1e-5)
    found, expected = (
        pd.read_parquet(run.workdir / "predictions.parquet").set_index(["seed", "visit_id"])
        for run in (cut, whole)
    )
    assert not found.index.equals(expected.index)  # Rows are written chunk by chunk.
    pd.testing.assert_frame_equal(found.loc[expected.index], expected, atol=1e-5)


def test_evaluating_never_holds_all_scores(monkeypatch):
    rng, patients, labels = np.random.default_rng(0), 6000, 1500
    rows = pd.DataFrame({"patient_id": np.arange(patients).repeat(6), "kind": "diagnosis"})
    rows = rows.assign(visit_id=rows.index // 3, code=rng.integers(labels, size=len(rows)))
    rows = rows.assign(system="local", time=2000 + rows["visit_id"] % 2).astype(str)
    config = config_for("diagnosis.repeat", seeds=(0, 1, 2), split="4,1,15")
    monkeypatch.setattr(scoring, "CHUNK_EXAMPLES", 64)
    prepared = prepare(config, cohort_of(rows.assign(time=rows["time"] + "-01-01"), config.cohort))
    (trained,) = fit(prepared)
    tracemalloc.start()
    evaluate(trained, prepared.scorer, prepared.chunks(TEST))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    one_seeds_scores = 4 * len(prepared.parts[TEST]) * len(trained.labels)
    assert peak < one_seeds_scores


def test_an_epoch_returns_a_new_state_and_leaves_the_old_record_alone():
    config = RunConfig.create("tiny", ehr_jax.Source("table"))
    prepared = prepare(config, cohort_of(FRAME, config.cohort))
    trainer = Trainer(config, prepared.priors, prepared.parts[TRAIN])
    start = trainer.start()
    before = jax.tree.map(np.copy, start.best)
    states = list(trainer.epochs(start, Validation(prepared)))
    assert [state.history.epochs for state in (start, *states)] == [0, 1, 2, 3, 4]
    np.testing.assert_equal(start.best, before)
    assert not np.array_equal(*(jax.tree.leaves(own.best)[0] for own in (start, states[0])))


def test_a_run_ignores_a_kind_of_event_that_it_never_had(tmp_path):
    run = ehr_jax.train("tiny", FRAME, workdir=tmp_path)
    records = readers.from_dataframe(FRAME)
    table = records.events.assign(kind=records.events["kind"].cat.add_categories("allergy"))
    allergies = table.drop_duplicates("visit_id").copy()
    allergies.loc[:, "kind"] = "allergy"
    more = dataclasses.replace(records, events=pd.concat([table, allergies], ignore_index=True))
    patients = NewPatients.encode(more, run.checkpoint)
    assert patients.record.sizes("allergy").any() and "allergy" not in patients.visits.codes
    pd.testing.assert_frame_equal(run.predict(patients), run.predict(FRAME))


def test_channels_follow_their_codes_and_add_up_when_codes_merge():
    frame = events(
        ("a", "1", "2001-01-01", ["4019", "4280", "C07AB02", "C07AB02", "C07AB03", "C09AA03"]),
        ("a", "2", "2002-01-01", ["4280", "C09AA03"]),
    ).assign(rank=[2, 1, *[None] * 4, 4, None])
    visits, _ = gather_visits(readers.from_dataframe(frame).events, systemic_only=False)
    assert visits.channels["diagnosis"][RECIPROCAL_RANK].tolist() == [0.5, 1, 0.25]
    merged = visits.rename("medication", ["beta", "beta", "ace"], ["ace", "beta"])
    assert merged.codes["medication"].toarray().tolist() == [[True, True], [True, False]]
    assert merged.channels["medication"][ORDERS].tolist() == [1, 3, 1]
    assert merged.delay(["medication"]).channels["medication"][ORDERS].tolist() == [1, 3]


def test_a_default_workdir_stays_when_a_setting_is_added(tmp_path, monkeypatch):
    def workdir(**settings):
        config = RunConfig.create("tiny", ehr_jax.Source("synthetic"), settings=settings)
        return ownership.default_workdir(config)

    monkeypatch.chdir(tmp_path)
    before = workdir()
    grown = dataclasses.make_dataclass(
        "Grown", [("depth", int, 1)], bases=(TinyConfig,), frozen=True
    )
    ehr_jax.register(dataclasses.replace(TINY, config=grown))
    assert workdir() == workdir(depth=1) == before != workdir(depth=2)


def test_a_run_is_found_under_the_default_name_that_it_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("events.csv", index=False)
    first = ehr_jax.train("tiny", "events.csv").workdir
    older = first.rename(first.with_name("tiny-table-0123abcd"))
    assert ehr_jax.train("tiny", "events.csv").workdir == older
    assert ehr_jax.train("tiny", "events.csv", seeds=[1]).workdir not in (older, first)
