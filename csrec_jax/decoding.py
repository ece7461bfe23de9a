"""Turns drug probabilities into two sets: one that may be empty, and one that never is."""

import functools

import numpy as np

from ehr_jax.metrics.decoding import THRESHOLDS, Cut, jaccard_cut
from ehr_jax.metrics.labels import LabelSets, Scores

RECOMMENDED, IF_ANY = "recommended", "recommended_if_any"
# Drugs are not independent, so validation scales the chance of none that independence gives.
_EMPTY_WEIGHTS = (1.0, 1.1, 0.9, 1.25, 0.8, 1.4, 0.7, 1.6, 2.0, 3.0)

# A threshold, or None for the best expected Jaccard; and for the latter, the empty set's weight.
type Rule = tuple[float | None, float]


def rules(decoding: str) -> list[Rule]:
    """The candidates under a `decoding` setting."""
    return [
        (threshold, weight)
        for threshold in THRESHOLDS[decoding]
        for weight in (_EMPTY_WEIGHTS if threshold is None else (0.0,))
    ]


class Sets:
    """Decodes some scores by any number of rules, and does the work that they share once."""

    def __init__(self, scores: Scores) -> None:
        self._scores = scores

    def recommended(self, threshold: float | None, empty_weight: float) -> LabelSets:
        """The drugs at or above the threshold, or the set with the best expected Jaccard.

        The empty set's expected Jaccard is the chance that no drug is prescribed.
        """
        if threshold is not None:
            return self._scores >= threshold
        cut, expected = self._best
        return (self._scores >= cut) & (expected >= empty_weight * self._chance_of_none)

    def if_any(self, threshold: float | None) -> LabelSets:
        """The set for a visit that is known to get a drug. It holds at least the likeliest."""
        return self.recommended(threshold, 0) | self._likeliest

    @functools.cached_property
    def _best(self) -> tuple[Cut, Cut]:
        return jaccard_cut(self._scores)

    @functools.cached_property
    def _chance_of_none(self) -> Cut:
        return np.prod(1 - self._scores, axis=1, keepdims=True)

    @functools.cached_property
    def _likeliest(self) -> LabelSets:
        return np.arange(self._scores.shape[1]) == self._scores.argmax(axis=1, keepdims=True)
