"""Metrics as functions of how much each example counts.

One definition then serves the score (all count once), a subgroup (some count) and the bootstrap
(patients count as often as they are drawn).
"""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool, Float, Shaped

Weights = Float[np.ndarray, "draws examples"]
Measure = Callable[[Weights], Float[np.ndarray, " draws"]]
RARE_SHARE = 0.2


def pooled(
    numerators: Shaped[np.ndarray, " examples"], denominators: Shaped[np.ndarray, " examples"]
) -> Measure:
    """One sum over another; NaN where the second is 0."""
    columns = np.stack([numerators, denominators], axis=1).astype(float)

    def measure(weights: Weights) -> np.ndarray:
        above, below = (weights @ columns).T
        return np.divide(above, below, np.full(len(above), np.nan), where=below > 0)

    return measure


def mean(
    values: Shaped[np.ndarray, " examples"], shares: Shaped[np.ndarray, " examples"]
) -> Measure:
    return pooled(values * shares, shares)


def values(
    measures: Mapping[str, Measure], counted: Shaped[np.ndarray, " examples"]
) -> dict[str, float]:
    """Each measure over these examples, unless it has nothing to average."""
    found = {name: float(measure(counted[None] * 1.0)[0]) for name, measure in measures.items()}
    return {name: value for name, value in found.items() if not np.isnan(value)}


def rare_labels(frequency: Float[np.ndarray, " labels"]) -> Bool[np.ndarray, " labels"]:
    """The rarest labels, which together make up at most a fifth of the training targets' codes."""
    ascending = np.sort(frequency)
    return (
        frequency
        < ascending[ascending.cumsum().searchsorted(RARE_SHARE * frequency.sum(), "right")]
    )
