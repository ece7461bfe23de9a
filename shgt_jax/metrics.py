"""Metrics of next-visit diagnosis prediction."""

import numpy as np
from scipy import sparse

from ehr_jax.metrics.labels import PerExample, ratio, top
from ehr_jax.metrics.weighted import Measure, Weights
from ehr_jax.task import LabelSets, Scores


def weighted_f1(truth: LabelSets, scores: Scores) -> Measure:
    """F1 per code, weighted by support. As published, each patient's true count is given."""
    counts = truth.sum(axis=1)
    chosen = top(scores, np.maximum(counts, 1)) & (counts > 0)[:, None]
    sets = [sparse.csr_array(each).astype(float) for each in (truth & chosen, truth, chosen)]

    def measure(weights: Weights) -> np.ndarray:
        hits, support, guesses = (weights @ each for each in sets)
        weighted = (support * ratio(2 * hits, support + guesses)).sum(axis=1)
        return np.where(support.any(axis=1), ratio(weighted, support.sum(axis=1)), np.nan)

    return measure


def recall(truth: LabelSets, chosen: LabelSets) -> PerExample:
    """Divides by the true count, not by min(k, true count)."""
    return ratio((truth & chosen).sum(axis=1), truth.sum(axis=1))
