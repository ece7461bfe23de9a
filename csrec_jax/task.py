"""Recommend each visit's drugs from diagnoses and procedures up to it, and drugs before it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from csrec_jax.advice import Limits, advise
from csrec_jax.metrics import ddi_rate, drug_pairs, patient_shares
from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.decoding import THRESHOLDS, margins
from ehr_jax.metrics.labels import (
    LabelSets,
    Scores,
    average_precision,
    f1,
    jaccard,
    rare_labels,
    ratio,
)
from ehr_jax.metrics.weighted import Metric, mean, pooled
from ehr_jax.settings import require
from ehr_jax.task import Advice, Decoder, Examples, Frequency, Prediction, Task
from ehr_jax.terminology.interactions import Interaction, Interactions, load_interactions

HYPERTENSION = ("icd9:401-405", "icd10:I10-I1A")
ANTIHYPERTENSIVES = ("C02", "C03", "C07", "C08", "C09")


class MedicationTask(Task):
    """Medication recommendation. Its knowledge is the `Interactions` between drugs."""

    name = "medication"
    label_kind = "medication"
    headline = ("jaccard", "prauc", "f1", "ddi_rate")
    selection_metric = "jaccard"
    saved_sets = ("recommended",)

    def with_knowledge(self, ddi_file: str = "") -> Self:
        return type(self)(load_interactions(Path(ddi_file) if ddi_file else None))

    def stored_knowledge(self, labels: Sequence[str]) -> dict[str, Any]:
        return self.sources | {"ddi_rules": self.knowledge.rules_about(labels)}

    def restored(self, stored: Mapping[str, Any]) -> Self:
        rules = map(Interaction._make, stored["ddi_rules"])
        return type(self)(Interactions(stored["ddi_source"], rules, {}))

    @property
    def sources(self) -> dict[str, str]:
        return {"ddi_source": self.knowledge.source}

    @property
    def warnings(self) -> list[str]:
        unmapped = list(self.knowledge.unmapped)
        count, examples = len(unmapped), ", ".join(unmapped[:5])
        return [f"{count:,} drugs of --ddi_file have no ATC code, such as {examples}."][:count]

    @staticmethod
    def cohort_config(dataset: str) -> CohortConfig:
        config = CohortConfig(
            split=(4, 1, 1),
            condition=HYPERTENSION,
            drug_classes=ANTIHYPERTENSIVES,
            systemic_only=True,
            atc_length=5,
            min_prescriptions=2000,
        )
        if dataset == "diabetes130":
            return dataclasses.replace(config, condition=(), drug_classes=("A10",), atc_length=7)
        return config

    def check(self, cohort: CohortConfig, training: Any) -> None:
        require(cohort, "diagnoses_only", not cohort.diagnoses_only, "false for drugs")
        # A held-out history holds the drugs that its earlier visits are scored on.
        require(training, "transductive", not training.transductive, "false for drugs")

    def examples(self, cohort: Cohort) -> Examples:
        visits = cohort.visits
        if not visits.vocabularies["medication"]:
            raise UserError(
                f"No drug in the classes {','.join(cohort.config.drug_classes) or '(all)'} is "
                "prescribed often enough to be a label. Change --set=drug_classes, lower "
                "--set=min_prescriptions, or map more drugs with --drug_map."
            )
        sizes = visits.sizes("medication")
        return Examples(
            inputs=visits.delay(self.hidden_kinds(visits, cohort.config)),
            label_kind=self.label_kind,
            rows=np.arange(len(visits)),
            visit_ids=visits.visit_ids,
            targets=visits.codes["medication"],
            true_counts=sizes,
            scored=(sizes > 0) & cohort.eligible,
        )

    def decoder_qualities(
        self, decoding: str, examples: Examples, scores: Scores
    ) -> Float[np.ndarray, " candidates"]:
        return self.selection(decoding, examples, scores).terms[:, :-1].sum(axis=0)

    def best_decoder(self, decoding: str, qualities: Float[np.ndarray, " candidates"]) -> Decoder:
        return {"threshold": THRESHOLDS[decoding][qualities.argmax()]}

    def decode(self, decoder: Decoder, scores: Scores) -> Prediction:
        return Prediction(scores, {"recommended": margins(scores, decoder["threshold"]) >= 0})

    def selection(self, decoding: str, examples: Examples, scores: Scores) -> Metric:
        truth, shares = examples.truth, patient_shares(examples.patient, examples.scored)
        values = [jaccard(truth, margins(scores, own) >= 0) for own in THRESHOLDS[decoding]]
        return pooled((shares * values).T, shares)

    def references(
        self, frequency: Frequency, examples: Examples
    ) -> dict[str, Prediction | Scores]:
        previous = examples.recency(decay=0).astype(bool).toarray()
        return {
            name: Prediction(own + frequency, {"recommended": repeated(own, frequency)})
            for name, own in {"frequency": np.zeros_like(previous), "repeat": previous}.items()
        }

    def target_metrics(self, examples: Examples) -> dict[str, Metric]:
        given = examples.truth & examples.scored[:, None]
        pairs = drug_pairs(given, self.knowledge.matrix(examples.labels))
        return {"prescribed_ddi_rate": ddi_rate(*pairs)}

    def recalled(self, prediction: Prediction) -> LabelSets:
        return prediction.sets["recommended"]

    def metrics(
        self, examples: Examples, prediction: Prediction, frequency: Frequency
    ) -> dict[str, Metric]:
        scored, scores, chosen = examples.scored, prediction.scores, prediction.sets["recommended"]
        truth, shares = examples.truth & scored[:, None], patient_shares(examples.patient, scored)
        harmful, pairs = drug_pairs(
            chosen & scored[:, None], self.knowledge.matrix(examples.labels)
        )
        rare, cold = rare_labels(frequency), scored & (examples.inputs.position[examples.rows] == 0)
        rare_truth, rare_chosen = truth[:, rare], chosen[:, rare] & scored[:, None]
        return {
            "jaccard": mean(jaccard(truth, chosen), shares),
            "prauc": mean(average_precision(truth, scores), shares),
            "f1": mean(f1(truth, chosen), shares),
            "ddi_rate": ddi_rate(harmful, pairs),
            "ddi_rate_per_visit": mean(ratio(harmful, pairs), shares),
            "first_visit_jaccard": mean(jaccard(truth, chosen), cold),
            "rare_recall": pooled((rare_truth & rare_chosen).sum(axis=1), rare_truth.sum(axis=1)),
            "recommended_when_none": mean(chosen.sum(axis=1) > 0, examples.true_counts == 0),
        }

    def request(self, avoid: str | Sequence[str] = (), max_severity: str = "") -> Limits:  # type: ignore[override]
        return Limits((avoid,) if isinstance(avoid, str) else tuple(avoid), max_severity)

    def timeline(self, record: Visits) -> Visits:
        return record

    def hidden_kinds(self, visits: Visits, config: CohortConfig) -> list[str]:
        return ["medication"] if config.same_visit_codes else list(visits.codes)

    def advise(
        self, record: Visits, questions: Examples, scores: Scores, decoder: Decoder, request: Limits
    ) -> Advice:
        passed = np.nan_to_num(margins(scores, decoder["threshold"]), nan=-1)
        return advise(record, questions, passed, self.knowledge, request)

    def heading(self, visit_id: str) -> str:
        return f"Drugs for visit {visit_id}"


def repeated(previous: Any, frequency: Any) -> Any:
    """`repeat`'s sets, from NumPy or JAX arrays: the previous drugs, or else the usual ones.

    The usual drugs are those on over half of the training targets, or else the commonest.
    """
    xp = previous.__array_namespace__()
    usual = (frequency > 0.5) | (xp.arange(len(frequency)) == frequency.argmax())
    return xp.where(previous.any(axis=1, keepdims=True), previous, usual[None])
