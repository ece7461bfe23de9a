import dataclasses

import numpy as np
import pytest

from csrec_jax.task import MedicationTask
from ehr_jax.metrics import weighted
from ehr_jax.metrics.labels import rare_labels
from ehr_jax.task import Prediction
from shgt_jax.task import DiagnosisTask
from tests.invented import cohort_of, events


def examples_of(task, histories, **settings):
    """Every history is given to three patients, one in each part of the split."""
    visits = [
        (f"{p}{part}", f"{p}{part}{i}", f"{2000 + i}-01-01", codes)
        for p, history in enumerate(histories)
        for part in ("train", "validation", "test")
        for i, codes in enumerate(history)
    ]
    frame = events(*visits)
    frame["split"] = frame["patient_id"].str[1:]
    cohort = cohort_of(frame, dataclasses.replace(task.cohort_config("table"), **settings))
    return task.examples(cohort).of_patients(cohort.split == 0)


def metrics_of(task, examples, prediction):
    return weighted.values(task.with_knowledge().metrics(examples, prediction, examples.frequency))


def test_diagnosis_references_by_worked_value():
    task = DiagnosisTask()
    examples = examples_of(
        task, [[["311", "496"], ["311", "311"], ["486"]], [["486"], ["486", "496"]]]
    )
    assert examples.labels == ("icd9:311", "icd9:486", "icd9:496")
    references = task.references(examples.frequency, examples)
    np.testing.assert_allclose(references["frequency"], [[0, 1, 0.5]] * 2)
    np.testing.assert_allclose(references["repeat"], [[1.7, 1, 1.2], [0, 2, 0.5]])


def test_diagnosis_recall_is_split_and_counts_codes_outside_the_vocabulary():
    task = DiagnosisTask()
    histories = [
        [["311"], ["311", "486", "496", "412"]],
        [["486"], ["5990"]],
        [["311"], ["p:3893"]],
    ]
    examples = examples_of(task, histories, max_diagnoses=2)
    assert list(examples.scored) == [True, False, False]
    scores = np.ones((3, 2))
    metrics = metrics_of(task, examples, Prediction(scores, {"predicted": scores > 0}))
    assert metrics["recall_at_10"] == 1
    assert metrics["recurring_recall_at_10"] == metrics["new_recall_at_10"] == 0.5
    assert metrics["all_codes_recall_at_10"] == (2 / 4 + 0) / 2


TREATED = [
    [["311", "C07AB02", "C08DB01"], ["4019", "C07AB02"], ["496"], ["496", "C09AA03"]],
    [["4019", "C07AB02"], ["4019", "C07AB02"]],
]


def test_medication_references_by_worked_value():
    task = MedicationTask()
    examples = examples_of(task, TREATED)
    assert examples.labels == ("C07AB", "C08DB", "C09AA")
    assert examples.scored.all()
    repeat = task.references(examples.frequency, examples)["repeat"]
    expected = np.array([[1, 0, 0], [1, 1, 0], *[[1, 0, 0]] * 4])
    np.testing.assert_array_equal(repeat.sets["recommended_if_any"], expected)
    expected[3] = 0  # The visit before had no drug.
    np.testing.assert_array_equal(repeat.sets["recommended"], expected)
    metrics = metrics_of(task, examples, repeat)
    assert metrics["jaccard_all_visits"] == pytest.approx(((0.5 + 0.5 + 0 + 0) / 4 + 1) / 2)
    assert metrics["jaccard_later_visits"] == pytest.approx(((0.5 + 0 + 0) / 3 + 1) / 2)
    assert metrics["jaccard"] == pytest.approx(((0.5 + 0.5 + 0) / 3 + 1) / 2)
    assert metrics["ddi_rate"] == metrics["recommended_when_none"] == 1
    assert metrics["first_visit_jaccard"] == (0.5 + 1) / 2


def test_the_papers_protocol_scores_the_visits_with_a_drug_alone():
    examples = examples_of(MedicationTask(), TREATED, **MedicationTask.papers_protocol)
    assert list(examples.scored) == [True, True, False, True, True, True]


def test_the_safety_checks_metrics_by_worked_value():
    """Angioedema rules out the ACE inhibitor from the first patient's second visit on."""
    task = MedicationTask().with_knowledge()
    histories = [
        [["4019", "C09AA03"], ["9951", "C09AA03", "C08CA01"], ["4019", "C08CA01"], ["4019"]],
        [["4019", "C09AA03"], ["4019", "C09AA03"]],
    ]
    examples = examples_of(task, histories)
    assert examples.labels == ("C08CA", "C09AA")
    both = np.ones((6, 2), bool)
    prediction = Prediction(0.9 * both, {"recommended": both, "recommended_if_any": both})
    metrics = metrics_of(task, examples, prediction)
    assert metrics["jaccard_all_visits"] == ((0.5 + 1 + 0.5 + 0) / 4 + 0.5) / 2
    assert metrics["jaccard_after_safety_check"] == ((0.5 + 0.5 + 1 + 0) / 4 + 0.5) / 2
    assert metrics["changed_by_safety_check"] == 3 / 6
    assert weighted.values(task.target_metrics(examples))["prescribed_blocked"] == 1 / 5


def test_rare_labels_and_first_visits_by_worked_value(monkeypatch):
    task = DiagnosisTask()
    histories = [[["311"], ["311"]]] * 8 + [[["311"], ["486"]], [["311"], ["311"], ["311", "496"]]]
    examples = examples_of(task, histories)
    assert list(rare_labels(examples.frequency)) == [False, True, True]
    scores = np.tile([3.0, 2.0, 1.0], (10, 1))
    monkeypatch.setattr("shgt_jax.task._CUTOFFS", (2,))
    metrics = metrics_of(task, examples, Prediction(scores, {"predicted": scores > 0}))
    assert (metrics["rare_recall_at_2"], metrics["first_visit_recall_at_2"]) == (0.5, 1)
    assert metrics["recall_at_2"] == pytest.approx(0.95)


@pytest.mark.parametrize(
    ("same_visit_codes", "scored", "first_diagnoses"),
    [(True, [0, 1, 1, 1, 1, 1], 1), (False, [0, 0, 1, 1, 0, 1], 0)],
)
def test_each_look_ahead_can_be_removed(same_visit_codes, scored, first_diagnoses):
    examples = examples_of(
        MedicationTask(), TREATED, condition_lookahead=False, same_visit_codes=same_visit_codes
    )
    assert list(examples.scored) == scored
    assert examples.inputs.sizes("diagnosis")[0] == first_diagnoses
