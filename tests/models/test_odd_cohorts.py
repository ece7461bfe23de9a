"""Three patients of 500 visits each, with labels that training or test never has."""

import numpy as np
import pandas as pd
import pytest

import ehr_jax
from tests.invented import DIAGNOSES, events, small

VISITS = 500
ALWAYS, NOT_IN_TEST, NOT_IN_TRAINING = ["4019", "C07AB02"], ["412", "C03CA01"], ["5715", "C08DB01"]
NO_TARGET = "36500"  # In the vocabulary, but only from a history.


def history(patient, split, visits, codes):
    days = pd.date_range("2000-01-01", periods=visits, freq="7D").astype(str)
    rows = [
        (patient, f"{patient}{i}", day, [*ALWAYS, *codes, DIAGNOSES[1 + i % 9]])
        for i, day in enumerate(days)
    ]
    if split == "train":
        rows[0][3].append(NO_TARGET)
    return events(*rows).assign(split=split)


TEST = history("c", "test", VISITS, NOT_IN_TRAINING)
FRAME = pd.concat(
    [history("a", "train", VISITS, NOT_IN_TEST), history("b", "validation", VISITS, []), TEST]
)


@pytest.fixture(scope="module", params=["shgt", "csrec"])
def run(request, tmp_path_factory):
    settings = small(request.param) | {"epochs": 1}
    folder = tmp_path_factory.mktemp("run")
    return ehr_jax.train(request.param, FRAME, workdir=folder, settings=settings)


def test_three_patients_give_finite_scores_for_the_training_labels_alone(run):
    assert run.metrics["cohort"]["patients"] == 3 and run.metrics["cohort"]["visits"] == 3 * VISITS
    assert run.scores.loc[list(run.config.spec.task.headline), "mean"].between(0, 1).all()
    saved = pd.read_parquet(run.workdir / "predictions.parquet")
    assert np.isfinite(np.stack(saved["scores"])).all()
    if run.config.spec.task.name == "medication":
        assert sorted(run.labels) == ["C03CA", "C07AB"]
        assert [[*truth] for truth in saved["truth"]] == [["C07AB"]] * VISITS
    else:
        assert {"icd9:412", f"icd9:{NO_TARGET}"} <= {*run.labels} - {*saved["truth"][0]}
        assert "icd9:5715" not in run.labels


def test_a_new_patient_with_500_visits_is_scored_as_in_the_test(run):
    last, recommends = f"c{VISITS - 1}", run.config.spec.task.name == "medication"
    saved = pd.read_parquet(run.workdir / "predictions.parquet").set_index("visit_id").loc[last]
    known = TEST if recommends else TEST[TEST["visit_id"] != last]
    found = run.predict(known, top_k=len(run.labels), raw=True).set_index("code")["probability"]
    np.testing.assert_allclose(found[saved["codes"]], saved["scores"], atol=1e-4)
