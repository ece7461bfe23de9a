"""Metrics of one example's set or ranking of labels. The caller averages over examples."""

import numpy as np
from jaxtyping import Bool, Float, Int

type Scores = Float[np.ndarray, "examples labels"]
type LabelSets = Bool[np.ndarray, "examples labels"]
type PerExample = Float[np.ndarray, " examples"]
RARE_SHARE = 0.2


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is 0."""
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
    """The size of the intersection over that of the union. Two empty sets score 1."""
    union = (truth | chosen).sum(axis=1)
    return ratio((truth & chosen).sum(axis=1), union) + (union == 0)


def f1(truth: LabelSets, chosen: LabelSets) -> PerExample:
    """The harmonic mean of precision and recall."""
    return ratio(2 * (truth & chosen).sum(axis=1), truth.sum(axis=1) + chosen.sum(axis=1))


def average_precision(truth: LabelSets, scores: Scores) -> PerExample:
    """Average precision, not interpolated. Tied scores form one threshold, as in scikit-learn."""
    order = ranking(scores)
    ranked, hits = (np.take_along_axis(array, order, axis=1) for array in (scores, truth))
    places = np.arange(scores.shape[1])
    precision = hits.cumsum(axis=1) / (places + 1)
    ends_tie = np.where(ranked != np.roll(ranked, -1, axis=1), places, places[-1])
    end_of_tie = np.minimum.accumulate(ends_tie[:, ::-1], axis=1)[:, ::-1]
    at_hits = np.take_along_axis(precision, end_of_tie, axis=1) * hits
    return ratio(at_hits.sum(axis=1), hits.sum(axis=1))


def rare_labels(frequency: Float[np.ndarray, " labels"]) -> Bool[np.ndarray, " labels"]:
    """The rarest labels, which together make up at most a fifth of the training targets' codes."""
    ascending = np.sort(frequency)
    common = ascending.cumsum().searchsorted(RARE_SHARE * frequency.sum(), "right")
    return frequency < ascending[common]
