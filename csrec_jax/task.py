"""Recommend each visit's drugs from diagnoses and procedures up to it, and drugs before it."""

import dataclasses
from collections.abc import Callable

import numpy as np

from csrec_jax.advice import advise
from csrec_jax.metrics import ddi_rate, drug_pairs, patient_shares
from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.labels import average_precision, f1, jaccard, ratio
from ehr_jax.metrics.weighted import Measure, mean, pooled, rare_labels
from ehr_jax.readers.records import KINDS
from ehr_jax.settings import require
from ehr_jax.task import Examples, LabelSets, Prediction, Scores
from ehr_jax.terminology.interactions import Interactions

HYPERTENSION = ("icd9:401-405", "icd10:I10-I1A")
ANTIHYPERTENSIVES = ("C02", "C03", "C07", "C08", "C09")


class MedicationTask:
    name = "medication"
    label_kind = "medication"
    headline: tuple[str, ...] = ("jaccard", "prauc", "f1", "ddi_rate")
    selection_metric = "jaccard"
    recommends = True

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

    def examples(self, cohort: Cohort) -> Examples:
        visits = cohort.visits
        require(
            cohort.config, "diagnoses_only", not cohort.config.diagnoses_only, "false for drugs"
        )
        if not visits.vocabularies["medication"]:
            raise UserError(
                f"No drug in the classes {','.join(cohort.config.drug_classes) or '(all)'} is "
                "prescribed often enough to be a label. Change --set=drug_classes, lower "
                "--set=min_prescriptions, or map more drugs with --drug_map."
            )
        sizes = visits.sizes("medication")
        return Examples(
            inputs=_inputs(visits, cohort.config),
            label_kind=self.label_kind,
            rows=np.arange(len(visits)),
            visit_ids=visits.visit_ids,
            targets=visits.codes["medication"],
            true_counts=sizes,
            scored=(sizes > 0) & cohort.eligible,
        )

    def selection_score(
        self, examples: Examples, scores: Scores, choose: Callable[[], LabelSets]
    ) -> float:
        return self.set_quality(examples)(choose()[examples.scored])

    def set_quality(self, examples: Examples) -> Callable[[LabelSets], float]:
        truth = examples.truth[examples.scored]
        shares = patient_shares(examples.patient, examples.scored)[examples.scored]
        shares /= shares.sum()
        return lambda chosen: float((jaccard(truth, chosen) * shares).sum())

    def references(
        self, frequency: np.ndarray, examples: Examples
    ) -> dict[str, Prediction | Scores]:
        usual = frequency > 0.5
        usual[frequency.argmax()] = True
        previous = examples.inputs.codes["medication"].astype(bool).toarray()
        repeated = np.where(previous.any(axis=1, keepdims=True), previous, usual)
        everyone = len(examples), 1
        return {
            "frequency": Prediction(np.tile(frequency, everyone), np.tile(usual, everyone)),
            "repeat": Prediction(previous + frequency, repeated),
        }

    def questions(self, visits: Visits, config: CohortConfig) -> Examples:
        return Examples.newest(_inputs(visits, config), self.label_kind)

    advise = staticmethod(advise)

    def measures(
        self,
        examples: Examples,
        prediction: Prediction,
        frequency: np.ndarray,
        interactions: Interactions,
    ) -> dict[str, Measure]:
        scored, (scores, chosen) = examples.scored, prediction
        truth, shares = examples.truth & scored[:, None], patient_shares(examples.patient, scored)
        harmful, pairs = drug_pairs(chosen & scored[:, None], interactions.matrix(examples.labels))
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


def _inputs(visits: Visits, config: CohortConfig) -> Visits:
    return visits.delay(["medication"] if config.same_visit_codes else KINDS)
