"""Whole runs through the library, on a small invented table."""

import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

import ehr_jax
from ehr_jax.api import train_in
from ehr_jax.config.training import TrainingConfig
from ehr_jax.errors import UserError
from ehr_jax.storage import migrations
from ehr_jax.training import fit, seeds, states
from ehr_jax.training.history import History
from ehr_jax.training.observer import Observer
from tests.invented import config_for, events, hospital

FRAME = hospital(150)


class Run:
    def __init__(self, model, folder, frame=FRAME, observer=None, **settings):
        self.folder, table = folder / "run", folder / "events.csv"
        folder.mkdir(exist_ok=True)
        frame.to_csv(table, index=False)
        defaults = {"epochs": 12, "learning_rate": 0.02, "patience": 2, "patience_steps": 0}
        defaults["averaging"] = 0.9 * (model == "shgt")
        self.model, self.config = model, config_for(model, table, **(defaults | settings))
        self.metrics = train_in(self.folder, self.config, observer)
        self.predictions = pd.read_parquet(self.folder / "predictions.parquet")

    def scores(self, seed=0):
        rows = self.predictions.query(f"seed == {seed}").explode(["codes", "scores"])
        return rows.pivot(index="visit_id", columns="codes", values="scores").astype(float)


@pytest.fixture(scope="module", params=["csrec", "shgt"])
def base(request, tmp_path_factory):
    return Run(request.param, tmp_path_factory.mktemp(request.param))


def test_metrics_can_be_recomputed_from_the_predictions(base):
    saved = json.loads((base.folder / "metrics.json").read_text())
    rows, scores = base.predictions.set_index("visit_id"), base.scores()
    rows = rows.loc[scores.index]
    if saved["task"] == "medication":  # The papers' metrics are over the visits with a drug.
        rows = rows[rows["truth"].map(len) > 0]
        scores = scores.loc[rows.index]

    def sets(lists):
        return np.array([scores.columns.isin(codes) for codes in lists])

    truth = sets(rows["truth"])
    if saved["task"] == "diagnosis":
        top_n = sets(row.codes[: len(row.truth)] for row in rows.itertuples())
        expected = {
            "weighted_f1": oracle.f1_score(truth, top_n, average="weighted", zero_division=0),
            "recall_at_10": oracle.recall_score(
                truth, sets(rows.codes.str[:10]), average="samples"
            ),
        }
    else:
        weights = 1 / rows.groupby("patient_id")["seed"].transform("size")
        options = {"average": "samples", "sample_weight": weights}
        chosen = sets(rows["recommended_if_any"])
        expected = {
            "jaccard": oracle.jaccard_score(truth, chosen, **options),
            "f1": oracle.f1_score(truth, chosen, **options),
            "prauc": oracle.average_precision_score(truth, scores, **options),
        }
    assert {name: saved["test"][name]["mean"] for name in expected} == pytest.approx(expected)


def test_held_out_targets_and_later_visits_change_no_prediction(base, tmp_path):
    split = pd.read_parquet(base.folder / "split.parquet").groupby("patient_id")["split"].first()
    is_test = FRAME["patient_id"].map(split) == "test"
    is_last = FRAME["time"] == FRAME.groupby("patient_id")["time"].transform("max")
    task, frame = base.config.spec.task, FRAME
    hidden = is_test & is_last & ((task.name == "diagnosis") | (frame["kind"] == "medication"))
    lasts = frame[is_test & is_last].drop_duplicates("visit_id").iloc[:, :3].to_numpy()
    other = ["4019", "311", "0389"] if task.name == "diagnosis" else []
    added = [(*visit, [*other, "C03CA01", "C02DB02"]) for visit in lasts]
    if task.name == "medication":
        added += [(p, f"{v}later", "2030-01-01", ["0389", "C07AB02"]) for p, v, _ in lasts]
    changed = Run(base.model, tmp_path, pd.concat([frame[~hidden], events(*added)]))
    assert changed.metrics["test"] != base.metrics["test"]
    np.testing.assert_allclose(changed.scores().loc[base.scores().index], base.scores(), atol=1e-5)


def test_row_order_changes_nothing(base, tmp_path):
    shuffled = Run(base.model, tmp_path, FRAME.sample(frac=1, random_state=1))
    pd.testing.assert_frame_equal(shuffled.predictions, base.predictions)


def test_mapped_seeds_equal_single_runs(base, tmp_path, monkeypatch):
    # Few epochs, since Adam amplifies the last-bit differences of batched sums over time.
    in_turn = Run(base.model, tmp_path / "in turn", seeds=(7, 0), epochs=4)
    assert in_turn.metrics["curves"]["loss"][1] == base.metrics["curves"]["loss"][0][:4]
    monkeypatch.setattr(seeds, "takes_turns", lambda: False)
    if base.model == "shgt":  # Each model tries one of the two ways of mapping.
        monkeypatch.setattr(seeds, "memory_budget", lambda: 0)
    mapped = Run(base.model, tmp_path / "mapped", seeds=(7, 0), epochs=4)
    for seed in 7, 0:
        np.testing.assert_allclose(mapped.scores(seed), in_turn.scores(seed), atol=1e-4)
    losses = mapped.metrics["curves"]["loss"], in_turn.metrics["curves"]["loss"]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert np.abs(mapped.scores(7) - mapped.scores(0)).to_numpy().max() > 0.05


def test_resumed_run_equals_an_uninterrupted_one(base, tmp_path, monkeypatch):
    class Interrupt(Observer):
        def epoch_done(self, history):
            seen.append(history.epochs)
            if history.epochs == 2:
                raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(fit, "CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        Run(base.model, tmp_path, observer=Interrupt())
    for _ in range(2):
        resumed = Run(base.model, tmp_path, observer=Interrupt())
        pd.testing.assert_frame_equal(resumed.predictions, base.predictions, check_exact=True)
        assert resumed.metrics["curves"] == base.metrics["curves"]
    assert seen == list(range(1, len(base.metrics["curves"]["loss"][0]) + 1))


def test_workdir_is_private(base):
    assert stat.S_IMODE(base.folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.5}, "its learning_rate is 0.02, not 0.5"),
        ({"seeds": (1,)}, "its seeds is"),
        ({"frame": hospital(149)}, "its cohort is"),
    ],
)
def test_a_different_run_is_refused_and_nothing_is_touched(base, change, message):
    def content():
        return {path: path.read_bytes() for path in base.folder.rglob("[!.]*") if path.is_file()}

    before = content()
    with pytest.raises(UserError, match=message):
        Run(base.model, base.folder.parent, **change)
    assert content() == before


def test_foreign_results_are_not_overwritten(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match="not this run's"):
        Run("shgt", tmp_path)


def test_results_are_made_again_if_they_or_their_checkpoint_are_lost(tmp_path):
    first = Run("medication.repeat", tmp_path)
    metrics = first.folder / "metrics.json"
    metrics.write_text('{"test": "of an earlier training"}')
    shutil.rmtree(first.folder / "checkpoints")
    assert Run("medication.repeat", tmp_path).metrics["test"] == first.metrics["test"]
    metrics.write_text("{")
    with pytest.raises(UserError, match="Run the same `train` again"):
        _ = ehr_jax.load(first.folder).scores
    assert Run("medication.repeat", tmp_path).metrics["test"] == first.metrics["test"]


def test_non_finite_loss_stops_with_a_message(tmp_path):
    with pytest.raises(UserError, match=r"non-finite loss.*learning_rate"):
        Run("shgt", tmp_path, learning_rate=1e30)
    assert Run("shgt", tmp_path).metrics["best_epochs"][0] > 1  # The advice works in that workdir.


@pytest.mark.parametrize("fault", ["newer", "damaged"])
def test_unreadable_checkpoint_gets_a_message(base, tmp_path, monkeypatch, fault):
    saved = states.restore(base.folder)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT_VERSION", migrations.FORMAT_VERSION + (fault == "newer"))
        saved.save(tmp_path)
    for path in tmp_path.glob("*/*/arrays/**/d/*"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(UserError, match={"newer": "Upgrade", "damaged": "is damaged"}[fault]):
        states.restore(tmp_path)


def test_each_seed_stops_on_its_own():
    curves = [[0.5, 0.4, 0.5], [0.1, 0.3, 0.2]]
    history = History(loss=curves, validation=curves, steps=[10, 20, 30])
    assert history.best_epochs == [1, 2]
    assert history.running(TrainingConfig(patience=2, patience_steps=0)) == [1]
    assert history.running(TrainingConfig(patience=2, patience_steps=21)) == [0, 1]
    assert history.running(TrainingConfig(epochs=3)) == []
