"""Metrics as functions of weighted sums over examples.

One definition then serves the score (all examples count once), a subgroup (some count) and the
bootstrap (patients count as often as they are drawn). A metric keeps a few terms for each example
and none of the scores, so it can be built a chunk of patients at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from scipy import sparse

from ehr_jax.metrics.labels import LabelSets, Scores, ratio

type Weights = Float[np.ndarray, "draws examples"]
type Sums = Float[np.ndarray, "draws terms"]
_BINS = 10_001


class Metric(NamedTuple):
    """A function of the sums of some terms.

    Attributes:
        terms: An examples × terms matrix, dense or sparse.
        of_sums: The metric for each row of sums; NaN where there is nothing to average.
    """

    terms: np.ndarray | sparse.csr_array
    of_sums: Callable[[Sums], Float[np.ndarray, " draws"]]

    def __call__(self, weights: Weights) -> Float[np.ndarray, " draws"]:
        """The metric under each row of weights."""
        return self.of_sums(weights @ self.terms)

    @property
    def value(self) -> float:
        """The metric when every example counts once."""
        return float(self(np.ones((1, self.terms.shape[0])))[0])


def pooled(
    numerators: Shaped[np.ndarray, " examples *candidates"],
    denominators: Shaped[np.ndarray, " examples"],
) -> Metric:
    """One sum over another. Given several columns of numerators, it is the best one's ratio."""
    return Metric(np.column_stack([numerators, denominators]).astype(float), _best_ratio)


def _best_ratio(sums: Sums) -> Float[np.ndarray, " draws"]:
    above, below = sums[:, :-1].max(axis=1), sums[:, -1]
    return np.divide(above, below, np.full(len(above), np.nan), where=below > 0)


def mean(
    values: Shaped[np.ndarray, " examples"], shares: Shaped[np.ndarray, " examples"]
) -> Metric:
    """The mean of the values, weighted by the shares."""
    return pooled(values * shares, shares)


def pooled_average_precision(truth: LabelSets, scores: Scores, counted: LabelSets) -> Metric:
    """Average precision over all counted pairs of an example and a label, for scores in [0, 1].

    Scores are rounded to four decimals, so that an example's terms are a sparse histogram.
    """
    examples = counted.nonzero()[0]
    bins = np.rint((1 - scores[counted]) * (_BINS - 1)).astype(np.int32) + _BINS * truth[counted]
    entries = np.ones(len(bins)), (examples, bins)
    return Metric(sparse.csr_array(entries, shape=(len(truth), 2 * _BINS)), _average_precision)


def _average_precision(sums: Sums) -> Float[np.ndarray, " draws"]:
    misses, hits = np.hsplit(sums, 2)
    precision = ratio(hits.cumsum(axis=1), (hits + misses).cumsum(axis=1))
    return _best_ratio(np.column_stack([(hits * precision).sum(axis=1), hits.sum(axis=1)]))


def concatenate(chunks: Sequence[Metric]) -> Metric:
    """One metric over all of the chunks' examples, in order."""
    terms = [chunk.terms for chunk in chunks]
    joined = sparse.vstack(terms, format="csr") if sparse.issparse(terms[0]) else np.vstack(terms)
    return Metric(joined, chunks[0].of_sums)


def values(metrics: Mapping[str, Metric]) -> dict[str, float]:
    """The value of each metric that has anything to average."""
    return {name: value for name, own in metrics.items() if not np.isnan(value := own.value)}
