"""Ways to turn scores into a set of labels. A task chooses among them on validation data."""

import numpy as np
from jaxtyping import Float

from ehr_jax.metrics.labels import Scores

type Cut = Float[np.ndarray, "examples 1"]
# Nearest to one half first, so that ties go to the conventional threshold.
_THRESHOLDS = sorted((step / 40 for step in range(1, 40)), key=lambda value: abs(value - 0.5))
# The candidates under each `decoding` setting. None stands for the best expected Jaccard.
THRESHOLDS: dict[str, list[float | None]] = {
    "threshold": [*_THRESHOLDS],
    "half": [0.5],
    "jaccard": [None],
    "auto": [None, *_THRESHOLDS],
}
_LARGEST_SET = 64


def margins(scores: Scores, threshold: float | None) -> Scores:
    """By how much each score passes the cut. The set is the labels whose margin is 0 or more."""
    return scores - (jaccard_cut(scores)[0] if threshold is None else threshold)


def jaccard_cut(scores: Scores) -> tuple[Cut, Cut]:
    """The lowest score in the non-empty set with the best expected Jaccard, and that Jaccard.

    Labels are taken as independent. For the best k labels the expectation is then
    E[hits] E[1 / (k + misses)], whose second factor is ∫ t^(k - 1) E[t^misses] dt over [0, 1].
    """
    ranked = np.sort(scores, axis=1)[:, ::-1]
    sizes = np.arange(1, min(ranked.shape[1], _LARGEST_SET) + 1)
    nodes, weights = np.polynomial.legendre.leggauss(min(ranked.shape[1], _LARGEST_SET) // 2 + 1)
    share = np.zeros((len(ranked), len(sizes)))
    for t, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        logs = np.log1p(ranked * (t - 1)).cumsum(axis=1)
        share += weight * t ** (sizes - 1) * np.exp(logs[:, -1:] - logs[:, : len(sizes)])
    expected = ranked[:, : len(sizes)].cumsum(axis=1) * share
    best = expected.argmax(axis=1, keepdims=True)
    return np.take_along_axis(ranked, best, axis=1), np.take_along_axis(expected, best, axis=1)
