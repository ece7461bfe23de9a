"""Measures of one example's label set or ranking. The caller averages."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from ehr_jax.task import LabelSets, Scores

PerExample = Float[np.ndarray, " examples"]
CALIBRATED_LABELS = 10
# Nearest to one half first, so that ties go to the conventional threshold.
_THRESHOLDS = sorted((step / 40 for step in range(1, 40)), key=lambda value: abs(value - 0.5))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is 0."""
    return np.divide(numerator, denominator, np.zeros(numerator.shape), where=denominator > 0)


def ranking(scores: Scores) -> Int[np.ndarray, "examples labels"]:
    """Labels from best to worst. Ties go to the lower label index."""
    return np.argsort(-scores, axis=1, kind="stable")


def top(scores: Scores, count: int | Int[np.ndarray, " examples"]) -> LabelSets:
    """The first `count` labels of `ranking`, found with a sort of values, which is far quicker."""
    counts = np.minimum(np.broadcast_to(count, len(scores)), scores.shape[1])[:, None]
    lowest = np.take_along_axis(np.sort(scores, axis=1), -counts, axis=1)
    above, tied = scores > lowest, scores == lowest
    room = counts - above.sum(axis=1, keepdims=True)
    return above | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= room))


def jaccard(truth: LabelSets, chosen: LabelSets) -> PerExample:
    return ratio((truth & chosen).sum(axis=1), (truth | chosen).sum(axis=1))


def f1(truth: LabelSets, chosen: LabelSets) -> PerExample:
    return ratio(2 * (truth & chosen).sum(axis=1), truth.sum(axis=1) + chosen.sum(axis=1))


def average_precision(truth: LabelSets, scores: Scores) -> PerExample:
    """Not interpolated; tied scores form one threshold, as in scikit-learn."""
    order = ranking(scores)
    ranked, hits = (np.take_along_axis(array, order, axis=1) for array in (scores, truth))
    places = np.arange(scores.shape[1])
    precision = hits.cumsum(axis=1) / (places + 1)
    ends_tie = np.where(ranked != np.roll(ranked, -1, axis=1), places, places[-1])
    end_of_tie = np.minimum.accumulate(ends_tie[:, ::-1], axis=1)[:, ::-1]
    at_hits = np.take_along_axis(precision, end_of_tie, axis=1) * hits
    return ratio(at_hits.sum(axis=1), hits.sum(axis=1))


def calibration_error(truth: LabelSets, probabilities: Scores) -> float:
    """Expected calibration error of each example's ten best labels, in ten equal-width bins.

    Over all labels, the many near zero would hide any error in those that people read.
    """
    best = top(probabilities, CALIBRATED_LABELS)
    stated = probabilities[best]
    bins = np.minimum(stated * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, truth[best] - stated)).sum() / len(stated))


def best_threshold(scores: Scores, quality: Callable[[LabelSets], float]) -> float:
    """The multiple of 0.025 whose label sets have the best quality."""
    return max(_THRESHOLDS, key=lambda threshold: quality(scores >= threshold))
