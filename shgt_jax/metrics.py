"""Metrics of next-visit diagnosis prediction."""

import numpy as np
from scipy import sparse

from ehr_jax.metrics.labels import LabelSets, PerExample, Scores, ratio, top
from ehr_jax.metrics.weighted import Metric, Sums


def weighted_f1(truth: LabelSets, scores: Scores) -> Metric:
    """F1 per code, weighted by support. As published, each patient's true count is given."""
    counts = truth.sum(axis=1)
    chosen = top(scores, np.maximum(counts, 1)) & (counts > 0)[:, None]
    sets = [sparse.csr_array(each) for each in (truth & chosen, truth, chosen)]
    return Metric(sparse.hstack(sets, format="csr", dtype=float), _weighted_f1)


def _weighted_f1(sums: Sums) -> np.ndarray:
    hits, support, guesses = np.hsplit(sums, 3)
    weighted = (support * ratio(2 * hits, support + guesses)).sum(axis=1)
    return np.where(support.any(axis=1), ratio(weighted, support.sum(axis=1)), np.nan)


def recall(truth: LabelSets, chosen: LabelSets) -> PerExample:
    """The share of true labels that were chosen. It divides by their count, not by k if fewer."""
    return ratio((truth & chosen).sum(axis=1), truth.sum(axis=1))
