"""Predict the diagnoses of each patient's last visit from the visits before it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.profile import Profile
from ehr_jax.cohort.visits import UNREAD_MEDICATION, Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.decoding import THRESHOLDS, margins
from ehr_jax.metrics.labels import LabelSets, Scores, f1, rare_labels, ratio, top
from ehr_jax.metrics.weighted import Metric, mean, pooled
from ehr_jax.settings import require, require_at_least
from ehr_jax.task import (
    REPEAT_DECAY,
    Advice,
    Cases,
    Decoder,
    Examples,
    Frequency,
    Prediction,
    Summary,
    Task,
    Timeline,
)
from shgt_jax.metrics import recall, weighted_f1

_CUTOFFS = (10, 20)


class DiagnosisTask(Task):
    """Next-visit diagnosis prediction, judged by how the codes are ranked."""

    name = "diagnosis"
    label_kind = "diagnosis"
    headline = ("weighted_f1", "recall_at_10", "recall_at_20")
    selection_metric = "recall_at_10"

    @staticmethod
    def cohort_config(dataset: str) -> CohortConfig:
        config = CohortConfig(split=(7, 1, 2), max_medications=300)
        if dataset == "meps":
            return dataclasses.replace(config, map_to_icd9=False)
        if dataset.startswith("mimic3"):
            return dataclasses.replace(config, all_kinds=True)
        if dataset.startswith("mimic4"):
            return dataclasses.replace(config, after_year=2012, max_patients=10_000)
        return config

    def under(self, cohort: CohortConfig, training: Any) -> Task:
        require_at_least(cohort, 2, "min_visits")
        # Here the target visit is never seen, so its own codes cannot make it eligible.
        known_before = cohort.condition_lookahead or not cohort.same_visit_codes
        require(cohort, "same_visit_codes", known_before, "false with condition_lookahead=false")
        require(cohort, "empty_targets", not cohort.empty_targets, "false for diagnoses")
        return self

    def examples(self, cohort: Cohort) -> Examples:
        visits = cohort.visits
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
            eligible=cohort.eligible[last],
        )

    def decoder_qualities(
        self, decoding: str, examples: Examples, scores: Scores
    ) -> Float[np.ndarray, " candidates"]:
        truth, scores = examples.truth[examples.scored], scores[examples.scored]
        return np.array(
            [f1(truth, margins(scores, own) >= 0).sum() for own in THRESHOLDS[decoding]]
        )

    def best_decoder(self, decoding: str, qualities: Float[np.ndarray, " candidates"]) -> Decoder:
        return {"threshold": THRESHOLDS[decoding][qualities.argmax()]}

    def decode(self, decoder: Decoder, scores: Scores) -> Prediction:
        return Prediction(scores, {"predicted": margins(scores, decoder["threshold"]) >= 0})

    def selection(self, decoding: str, examples: Examples, scores: Scores) -> Metric:
        return mean(recall(examples.truth, top(scores, 10)), examples.scored)

    def references(
        self, frequency: Frequency, examples: Examples
    ) -> dict[str, Prediction | Scores]:
        return {
            "frequency": np.broadcast_to(frequency, (len(examples), len(frequency))),
            "repeat": reference_scores(examples.recency(REPEAT_DECAY).toarray(), frequency),
        }

    def recalled(self, prediction: Prediction) -> LabelSets:
        return top(prediction.scores, 10)

    def metrics(
        self, examples: Examples, prediction: Prediction, frequency: Frequency
    ) -> dict[str, Metric]:
        scored, seen = examples.scored, _recurring(examples)
        truth, rare = examples.truth & scored[:, None], rare_labels(frequency)
        cold = scored & (examples.inputs.position[examples.rows] == 0)
        # A target wholly outside the vocabulary is a miss here, not an example left out.
        any_code = scored | ((examples.true_counts > 0) & ~examples.truth.any(axis=1))
        metrics = {
            "weighted_f1": weighted_f1(truth, prediction.scores),
            "f1": mean(f1(truth, prediction.sets["predicted"]), scored),
        }
        for k in _CUTOFFS:
            hits = truth & top(prediction.scores, k)
            metrics |= {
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
        return metrics

    def request(self, **options: Any) -> None:
        # `safety` is the one option that is on by default.
        if given := [name for name, value in options.items() if bool(value) != (name == "safety")]:
            raise UserError(
                f"This run predicts diagnoses. Leave out {' and '.join(given)}: such options apply "
                "to drugs."
            )

    def timeline(
        self, given: Visits, visit: str, config: CohortConfig, profile: Profile
    ) -> Timeline:
        """Training never sees a visit without a code, so one is kept only if it is all there is."""
        if visit == "last":
            raise UserError("Diagnoses are predicted for the next visit. Leave out visit=last.")
        kinds = (kind for kind in given.codes if kind != UNREAD_MEDICATION)
        record = given.keep((given.sizes(*kinds) > 0) | (given.position == 0))
        return Timeline(record, record)

    def advise(self, cases: Cases, request: None) -> Advice:
        recurring = _recurring(cases.questions)
        allowed, flags = np.ones(recurring.shape[1], bool), [""] * len(recurring)
        return Advice(allowed, np.zeros_like(recurring), {"recurring": recurring}, flags)

    def summary(self, rows: Sequence[Mapping[str, Any]]) -> Summary:
        flag = rows[0]["flag"]
        lines = [("Flag", f"No prediction: {flag}.")] if flag else []
        return Summary("Diagnoses at the next visit", lines, ranked=not flag)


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
        eligible=np.r_[np.ones(len(history), bool), examples.eligible][source],
    )


def reference_scores(recency: Any, frequency: Any) -> Any:
    """`repeat`'s scores, from NumPy or JAX arrays. Frequency ranks the codes outside a history."""
    return recency + frequency[None]


def _recurring(examples: Examples) -> LabelSets:
    return examples.recency().astype(bool).toarray()
