"""Predict the diagnoses of each patient's last visit from the visits before it."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import sparse

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.labels import f1, ratio, top
from ehr_jax.metrics.weighted import Measure, mean, pooled, rare_labels
from ehr_jax.settings import require, require_at_least
from ehr_jax.task import REPEAT_DECAY, Advice, Examples, LabelSets, Limits, Prediction, Scores
from ehr_jax.terminology.interactions import Interactions
from shgt_jax.metrics import recall, weighted_f1

_CUTOFFS = (10, 20)


class DiagnosisTask:
    name = "diagnosis"
    label_kind = "diagnosis"
    headline: tuple[str, ...] = ("weighted_f1", "recall_at_10", "recall_at_20")
    selection_metric = "recall_at_10"
    recommends = False

    @staticmethod
    def cohort_config(dataset: str) -> CohortConfig:
        config = CohortConfig(split=(7, 1, 2), max_medications=300)
        if dataset.startswith("mimic3"):
            return dataclasses.replace(config, all_kinds=True)
        if dataset.startswith("mimic4"):
            return dataclasses.replace(config, after_year=2012, max_patients=10_000)
        return config

    def examples(self, cohort: Cohort) -> Examples:
        visits, config = cohort.visits, cohort.config
        require_at_least(config, 2, "min_visits")
        # Here the target visit is never seen, so its own codes cannot make it eligible.
        known_before = config.condition_lookahead or not config.same_visit_codes
        require(config, "same_visit_codes", known_before, "false with condition_lookahead=false")
        if not visits.vocabularies["diagnosis"]:
            raise UserError("No training patient has a diagnosis. Check the dataset's tables.")
        last = visits.last
        history = visits.keep(~np.isin(np.arange(len(visits)), last))
        return Examples(
            inputs=history,
            label_kind=self.label_kind,
            rows=history.last,
            visit_ids=visits.visit_ids[last],
            targets=visits.codes["diagnosis"][last],
            true_counts=cohort.true_diagnoses[last],
            scored=(visits.sizes("diagnosis")[last] > 0) & cohort.eligible[last],
        )

    def selection_score(
        self, examples: Examples, scores: Scores, choose: Callable[[], LabelSets]
    ) -> float:
        truth = examples.truth[examples.scored]
        return float(recall(truth, top(scores[examples.scored], 10)).mean())

    def set_quality(self, examples: Examples) -> Callable[[LabelSets], float]:
        truth = examples.truth[examples.scored]
        return lambda chosen: f1(truth, chosen).mean()

    def references(
        self, frequency: np.ndarray, examples: Examples
    ) -> dict[str, Prediction | Scores]:
        return {
            "frequency": np.broadcast_to(frequency, (len(examples), len(frequency))),
            "repeat": recency(examples) + frequency,
        }

    def questions(self, visits: Visits, config: CohortConfig) -> Examples:
        return Examples.newest(visits, self.label_kind)

    def advise(
        self,
        source: Visits,
        questions: Examples,
        margins: Scores,
        interactions: Interactions,
        limits: Limits,
    ) -> Advice:
        if any(limits):
            raise UserError("avoid and max_severity apply to drugs; this run predicts diagnoses.")
        recurring = recency(questions, decay=1) > 0
        allowed = np.ones(len(questions.labels), bool)
        return Advice(allowed, np.zeros_like(recurring), {"recurring": recurring})

    def measures(
        self,
        examples: Examples,
        prediction: Prediction,
        frequency: np.ndarray,
        interactions: Interactions,
    ) -> dict[str, Measure]:
        scored, seen = examples.scored, recency(examples, decay=1) > 0
        truth, rare = examples.truth & scored[:, None], rare_labels(frequency)
        cold = scored & (examples.inputs.position[examples.rows] == 0)
        # A target wholly outside the vocabulary is a miss here, not an example left out.
        any_code = scored | ((examples.true_counts > 0) & ~examples.truth.any(axis=1))
        measures = {
            "weighted_f1": weighted_f1(truth, prediction.scores),
            "f1": mean(f1(truth, prediction.chosen), scored),
        }
        for k in _CUTOFFS:
            hits = truth & top(prediction.scores, k)
            measures |= {
                f"recall_at_{k}": mean(recall(truth, hits), scored),
                f"recurring_recall_at_{k}": mean(recall(truth, hits & seen), scored),
                f"new_recall_at_{k}": mean(recall(truth, hits & ~seen), scored),
                f"rare_recall_at_{k}": pooled(
                    hits[:, rare].sum(axis=1), truth[:, rare].sum(axis=1)
                ),
                f"first_visit_recall_at_{k}": mean(recall(truth, hits), cold),
                f"all_codes_recall_at_{k}": mean(
                    ratio(hits.sum(axis=1), examples.true_counts), any_code
                ),
            }
        return measures


def every_prefix(examples: Examples) -> Examples:
    """More to train on: each earlier visit as the target of those before it."""
    history, owner = examples.inputs, examples.inputs.patient
    rows = np.arange(len(history))
    # Row r predicts row r + 1, but a patient's last row predicts the example's own target.
    source = np.where(rows == history.last[owner], len(rows) + owner, rows + 1)
    targets = sparse.vstack([history.codes["diagnosis"], examples.targets], format="csr")[source]
    return dataclasses.replace(
        examples,
        rows=rows,
        visit_ids=np.r_[history.visit_ids, examples.visit_ids][source],
        targets=targets,
        true_counts=np.r_[history.sizes("diagnosis"), examples.true_counts][source],
        scored=np.r_[history.sizes("diagnosis") > 0, examples.scored][source],
    )


def recency(examples: Examples, decay: float = REPEAT_DECAY) -> Scores:
    """Σ decay^(visits ago) over each patient's history, the newest visit being 0 ago."""
    history = examples.inputs
    rows = np.arange(len(history))
    ago = history.last[history.patient] - rows
    weights = sparse.csr_array((np.power(float(decay), ago), (history.patient, rows)))
    return (weights @ history.codes["diagnosis"].astype(bool)).toarray()
