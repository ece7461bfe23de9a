"""Metrics of medication recommendation: the paper's (equations 16-21), and those of every visit."""

import numpy as np
from jaxtyping import Bool, Int

from csrec_jax.decoding import IF_ANY, RECOMMENDED
from csrec_jax.safety import Review
from ehr_jax.metrics.labels import (
    LabelSets,
    PerExample,
    average_precision,
    f1,
    jaccard,
    rare_labels,
    ratio,
)
from ehr_jax.metrics.weighted import Metric, mean, pooled, pooled_average_precision
from ehr_jax.task import Examples, Frequency, Prediction


def patient_shares(
    patient: Int[np.ndarray, " examples"], scored: Bool[np.ndarray, " examples"]
) -> PerExample:
    """Weights that average over a patient's scored visits, then over patients."""
    return ratio(scored, np.bincount(patient, scored)[patient])


def drug_pairs(
    chosen: LabelSets, interacting: Bool[np.ndarray, "labels labels"]
) -> tuple[PerExample, PerExample]:
    """The ordered pairs in each set that interact, and all of them."""
    drugs, sizes = chosen.astype(np.float32), chosen.sum(axis=1)
    harmful = ((drugs @ interacting.astype(np.float32)) * drugs).sum(axis=1, dtype=float)
    return harmful, sizes * (sizes - 1.0)


def ddi_rate(harmful: PerExample, pairs: PerExample) -> Metric:
    """The share of pairs that interact, pooled over visits. It is 0 if there are no pairs."""
    return Metric(np.column_stack([harmful, pairs]), lambda sums: ratio(*sums.T))


def with_a_drug(examples: Examples) -> Bool[np.ndarray, " examples"]:
    """The papers' targets."""
    return examples.eligible & (examples.true_counts > 0)


def previous_drugs(examples: Examples) -> LabelSets:
    """The labels of each example's previous visit, which the task has moved to its newest row."""
    return examples.recency(decay=0).astype(bool).toarray()


def of_all_visits(examples: Examples, prediction: Prediction) -> dict[str, Metric]:
    """The metrics of the set that may be empty, and of the changes from the previous visit."""
    truth, chosen, previous = examples.truth, prediction.sets[RECOMMENDED], previous_drugs(examples)
    targets, values = examples.eligible, jaccard(truth, chosen)
    later = targets & (examples.earlier_visits > 0)
    scores = prediction.scores
    return {
        "jaccard_all_visits": mean(values, patient_shares(examples.patient, targets)),
        "jaccard_later_visits": mean(values, patient_shares(examples.patient, later)),
        "recommended_when_none": mean(chosen.any(axis=1), targets & ~with_a_drug(examples)),
        "start_ap": pooled_average_precision(truth, scores, later[:, None] & ~previous),
        "stop_ap": pooled_average_precision(~truth, 1 - scores, later[:, None] & previous),
    }


def of_the_papers(
    examples: Examples,
    prediction: Prediction,
    frequency: Frequency,
    interacting: Bool[np.ndarray, "labels labels"],
) -> dict[str, Metric]:
    """The metrics of the set that is never empty, over the targets with a drug."""
    scored = with_a_drug(examples)
    truth, chosen = (sets & scored[:, None] for sets in (examples.truth, prediction.sets[IF_ANY]))
    shares, values = patient_shares(examples.patient, scored), jaccard(truth, chosen)
    (harmful, pairs), rare = drug_pairs(chosen, interacting), rare_labels(frequency)
    return {
        "jaccard": mean(values, shares),
        "prauc": mean(average_precision(truth, prediction.scores), shares),
        "f1": mean(f1(truth, chosen), shares),
        "ddi_rate": ddi_rate(harmful, pairs),
        "ddi_rate_per_visit": mean(ratio(harmful, pairs), shares),
        "first_visit_jaccard": mean(values, scored & (examples.earlier_visits == 0)),
        "rare_recall": pooled((truth & chosen)[:, rare].sum(axis=1), truth[:, rare].sum(axis=1)),
    }


def of_the_check(examples: Examples, prediction: Prediction, review: Review) -> dict[str, Metric]:
    """How often the safety check changes the recommended set, and the Jaccard of what it leaves."""
    chosen, targets = prediction.sets[RECOMMENDED], examples.eligible
    safe = review.select(np.where(chosen, prediction.scores, -1))
    shares = patient_shares(examples.patient, targets)
    return {
        "changed_by_safety_check": mean((safe != chosen).any(axis=1), targets),
        "jaccard_after_safety_check": mean(jaccard(examples.truth, safe), shares),
    }


def of_prescribing(
    examples: Examples, interacting: Bool[np.ndarray, "labels labels"], review: Review
) -> dict[str, Metric]:
    """The DDI rate of the true sets, and the share of them in which the check blocks a drug."""
    scored = with_a_drug(examples)
    given = examples.truth & scored[:, None]
    return {
        "prescribed_ddi_rate": ddi_rate(*drug_pairs(given, interacting)),
        "prescribed_blocked": mean(review.blocked(given).any(axis=1), scored),
    }
