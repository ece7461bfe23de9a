"""Ways to turn scores into a set of labels. A task chooses among them on validation data."""

import numpy as np
from jaxtyping import Float

from ehr_jax.metrics.labels import Scores

# Nearest to one half first, so that ties go to the conventional threshold.
_THRESHOLDS = sorted((step / 40 for step in range(1, 40)), key=lambda value: abs(value - 0.5))
# The candidates under each `decoding` setting. None stands for the best expected Jaccard.
THRESHOLDS: dict[str, list[float | None]] = {
    "threshold": [*_THRESHOLDS],
    "half": [0.5],
    "jaccard": [None],
}
_LARGEST_SET = 64


def margins(scores: Scores, threshold: float | None) -> Scores:
    """By how much each score passes the cut. The set is the labels whose margin is 0 or more."""
    return scores - (jaccard_cut(scores) if threshold is None else threshold)


def jaccard_cut(scores: Scores) -> Float[np.ndarray, "examples 1"]:
    """The lowest score in the set with the best expected Jaccard, if labels are independent.

    For the best k labels that is E[hits] E[1 / (k + misses)], and the second factor is the
    integral over [0, 1] of t^(k - 1) E[t^misses].
    """
    ranked = np.sort(scores, axis=1)[:, ::-1]
    sizes = np.arange(1, min(ranked.shape[1], _LARGEST_SET) + 1)
    nodes, weights = np.polynomial.legendre.leggauss(min(ranked.shape[1], _LARGEST_SET) // 2 + 1)
    share = np.zeros((len(ranked), len(sizes)))
    for t, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        logs = np.log1p(ranked * (t - 1)).cumsum(axis=1)
        share += weight * t ** (sizes - 1) * np.exp(logs[:, -1:] - logs[:, : len(sizes)])
    best = (ranked[:, : len(sizes)].cumsum(axis=1) * share).argmax(axis=1)
    return np.take_along_axis(ranked, best[:, None], axis=1)
