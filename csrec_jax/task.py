"""Recommend each visit's drugs from diagnoses and procedures up to it, and drugs before it."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from csrec_jax import advice, metrics
from csrec_jax.decoding import IF_ANY, RECOMMENDED, Sets, rules
from csrec_jax.references import repeated, repeated_if_any
from csrec_jax.safety import Review, SafetyCheck
from csrec_jax.timeline import timeline
from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import OTHER_MEDICATION, Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.labels import LabelSets, Scores, jaccard
from ehr_jax.metrics.weighted import Metric, pooled
from ehr_jax.settings import require
from ehr_jax.task import Advice, Cases, Decoder, Examples, Frequency, Prediction, Task
from ehr_jax.terminology.contraindications import load_contraindications
from ehr_jax.terminology.interactions import Interaction, Interactions, load_interactions

HYPERTENSION = ("icd9:401-405", "icd10:I10-I1A")
ANTIHYPERTENSIVES = ("C02", "C03", "C07", "C08", "C09")
_PAPERS_METRICS = ("jaccard", "prauc", "f1", "ddi_rate")
_TOLERANCE = 0.005  # As a share of the best Jaccard: less than its noise on thousands of patients.
# It names no version, so that a run still resumes after the project's rules are corrected.
_OWN_RULES = "ehr-jax rules (model-labelled)"


class MedicationTask(Task):
    """Medication recommendation at every visit. Its knowledge is the drugs' `Interactions`."""

    name = "medication"
    label_kind = "medication"
    headline: ClassVar[tuple[str, ...]] = ("jaccard_all_visits", *_PAPERS_METRICS)
    selection_metric = "jaccard_all_visits"
    saved_sets = (RECOMMENDED, IF_ANY)
    preset = frozendict(decoding="auto")
    papers_protocol = frozendict(empty_targets=False, other_medications=False, order_counts=False)

    timeline = staticmethod(timeline)
    summary = staticmethod(advice.summary)

    def with_knowledge(self, ddi_file: str = "") -> Self:
        return type(self)(load_interactions(Path(ddi_file) if ddi_file else None))

    def stored_knowledge(self, labels: Sequence[str]) -> dict[str, Any]:
        own = self.knowledge.is_own
        return self.sources | {"ddi_rules": [] if own else self.knowledge.rules_about(labels)}

    def restored(self, stored: Mapping[str, Any]) -> Self:
        """A user's list comes back as it was stored, and the project's rules are today's."""
        saved = Interactions(stored["ddi_source"], map(Interaction._make, stored["ddi_rules"]), {})
        return type(self)(load_interactions() if saved.is_own else saved)

    @property
    def sources(self) -> dict[str, str]:
        contraindications = self._check.contraindications.source
        return {"ddi_source": self.knowledge.source, "contraindication_source": contraindications}

    @property
    def fingerprints(self) -> dict[str, str]:
        return {"ddi_source": _OWN_RULES if self.knowledge.is_own else self.knowledge.source}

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
            empty_targets=True,
            other_medications=True,
            order_counts=True,
        )
        if dataset == "meps":
            return dataclasses.replace(config, map_to_icd9=False)
        if dataset == "diabetes130":
            return dataclasses.replace(config, condition=(), drug_classes=("A10",), atc_length=7)
        return config

    def under(self, cohort: CohortConfig, training: Any) -> Task:
        require(cohort, "diagnoses_only", not cohort.diagnoses_only, "false for drugs")
        # A held-out history holds the drugs that its earlier visits are scored on.
        require(training, "transductive", not training.transductive, "false for drugs")
        return self if cohort.empty_targets else PapersTask(self.knowledge)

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
            scored=((sizes > 0) | cohort.config.empty_targets) & cohort.eligible,
            eligible=cohort.eligible,
            record=cohort.record,
        )

    def decoder_qualities(
        self, decoding: str, examples: Examples, scores: Scores
    ) -> Float[np.ndarray, "3 candidates"]:
        """Each rule's total Jaccard for either set, and the visits on which it gives a drug."""
        sets = Sets(scores)
        both = (_jaccards(decoding, examples, sets, if_any) for if_any in (False, True))
        treated = [sets.recommended(*rule).any(axis=1).sum() for rule in rules(decoding)]
        return np.array([*(metric.terms[:, :-1].sum(axis=0) for metric in both), treated])

    def best_decoder(self, decoding: str, qualities: Float[np.ndarray, "3 candidates"]) -> Decoder:
        """Among the rules that validation cannot tell from the best, it treats the fewest."""
        (all_visits, if_any, treated), candidates = qualities, rules(decoding)
        worse = all_visits < all_visits.max() * (1 - _TOLERANCE)
        threshold, weight = candidates[np.lexsort((-all_visits, treated, worse))[0]]
        threshold_if_any, _ = candidates[if_any.argmax()]
        return {
            "threshold": threshold,
            "empty_weight": weight,
            "threshold_if_any": threshold_if_any,
        }

    def decode(self, decoder: Decoder, scores: Scores) -> Prediction:
        sets = Sets(scores)
        recommended = sets.recommended(decoder["threshold"], decoder["empty_weight"])
        if_any = sets.if_any(decoder["threshold_if_any"])
        return Prediction(scores, {RECOMMENDED: recommended, IF_ANY: if_any})

    def selection(self, decoding: str, examples: Examples, scores: Scores) -> Metric:
        return _jaccards(decoding, examples, Sets(scores), if_any=False)

    def references(
        self, frequency: Frequency, examples: Examples
    ) -> dict[str, Prediction | Scores]:
        def reference(previous: LabelSets, known: np.ndarray) -> Prediction:
            recommended = repeated(previous, known, frequency)
            sets = {RECOMMENDED: recommended, IF_ANY: repeated_if_any(previous, frequency)}
            return Prediction((previous + frequency) / 2, sets)

        previous, later = metrics.previous_drugs(examples), examples.earlier_visits > 0
        return {
            "frequency": reference(np.zeros_like(previous), np.zeros_like(later)),
            "repeat": reference(previous, later),
        }

    def metrics(
        self, examples: Examples, prediction: Prediction, frequency: Frequency
    ) -> dict[str, Metric]:
        interacting, review = _findings(self._check, examples)
        return (
            metrics.of_all_visits(examples, prediction)
            | metrics.of_the_papers(examples, prediction, frequency, interacting)
            | metrics.of_the_check(examples, prediction, review)
        )

    def target_metrics(self, examples: Examples) -> dict[str, Metric]:
        return metrics.of_prescribing(examples, *_findings(self._check, examples))

    def recalled(self, prediction: Prediction) -> LabelSets:
        return prediction.sets[RECOMMENDED]

    def request(  # type: ignore[override]
        self,
        avoid: str | Sequence[str] = (),
        max_severity: str = "",
        contraindications: str | os.PathLike = "",
        safety: bool = True,
    ) -> advice.Request:
        if not safety and (max_severity or contraindications):
            raise UserError(
                "max_severity and contraindications need the safety check. Leave it on."
            )
        check = self._check
        if contraindications:
            own = load_contraindications(Path(contraindications).expanduser())
            check = SafetyCheck(self.knowledge, own)
        avoided = (avoid,) if isinstance(avoid, str) else tuple(avoid)
        return advice.Request(avoided, max_severity, check if safety else None)

    def hidden_kinds(self, visits: Visits, config: CohortConfig) -> list[str]:
        drugs = ("medication", OTHER_MEDICATION)
        return [kind for kind in visits.codes if kind in drugs or not config.same_visit_codes]

    def advise(self, cases: Cases, request: advice.Request) -> Advice:
        decoder, sets = cases.decoder, Sets(np.nan_to_num(cases.scores))
        wanted = sets.recommended(decoder["threshold"], decoder["empty_weight"])
        return advice.advise(cases, wanted, request)

    @functools.cached_property
    def _check(self) -> SafetyCheck:
        return SafetyCheck(self.knowledge, load_contraindications())


class PapersTask(MedicationTask):
    """The papers' protocol, which trains and chooses on the visits with a drug alone."""

    headline = _PAPERS_METRICS
    selection_metric = "jaccard"

    def best_decoder(self, decoding: str, qualities: Float[np.ndarray, "3 candidates"]) -> Decoder:
        threshold = super().best_decoder(decoding, qualities)["threshold_if_any"]
        return {"threshold": threshold, "empty_weight": 0, "threshold_if_any": threshold}

    def selection(self, decoding: str, examples: Examples, scores: Scores) -> Metric:
        return _jaccards(decoding, examples, Sets(scores), if_any=True)


def _jaccards(decoding: str, examples: Examples, sets: Sets, if_any: bool) -> Metric:
    """The mean Jaccard under each candidate rule, of one of the two sets over its own targets."""
    targets = metrics.with_a_drug(examples) if if_any else examples.eligible
    truth, shares = examples.truth, metrics.patient_shares(examples.patient, targets)
    chosen = (sets.if_any(own[0]) if if_any else sets.recommended(*own) for own in rules(decoding))
    return pooled(np.column_stack([shares * jaccard(truth, own) for own in chosen]), shares)


@functools.lru_cache(maxsize=1)
def _findings(check: SafetyCheck, examples: Examples) -> tuple[np.ndarray, Review]:
    """Which labels interact, and the check's review, which every seed and reference shares."""
    assert examples.record
    review = check.review(examples.record, examples.rows, examples.labels)
    return check.interactions.matrix(examples.labels), review
