"""Metrics of medication recommendation (equations 16-21)."""

import numpy as np
from jaxtyping import Bool, Int

from ehr_jax.metrics.labels import LabelSets, PerExample, ratio
from ehr_jax.metrics.weighted import Metric


def patient_shares(
    patient: Int[np.ndarray, " examples"], scored: Bool[np.ndarray, " examples"]
) -> PerExample:
    """Weights that average over a patient's scored visits, then over patients."""
    return ratio(scored, np.bincount(patient, scored)[patient])


def drug_pairs(
    chosen: LabelSets, interacting: Bool[np.ndarray, "labels labels"]
) -> tuple[PerExample, Int[np.ndarray, " examples"]]:
    """The ordered pairs in each set that interact, and all of them."""
    drugs, sizes = chosen.astype(np.float32), chosen.sum(axis=1)
    harmful = ((drugs @ interacting.astype(np.float32)) * drugs).sum(axis=1, dtype=float)
    return harmful, sizes * (sizes - 1.0)


def ddi_rate(harmful: PerExample, pairs: PerExample) -> Metric:
    """The share of pairs that interact, pooled over visits. It is 0 if there are no pairs."""
    return Metric(np.column_stack([harmful, pairs]), lambda sums: ratio(*sums.T))
