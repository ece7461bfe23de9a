"""Patient-level bootstrap intervals, paired tests, and Holm's correction."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from ehr_jax.metrics.weighted import Metric, Weights

DRAWS = 1000
LEVEL = 0.95
_CHUNK = 100


class Estimate(NamedTuple):
    """A metric for each seed, and their mean on each resample of the patients."""

    per_seed: Float[np.ndarray, " seeds"]
    draws: Float[np.ndarray, " draws"]
    patients: int

    @property
    def mean(self) -> float:
        """The mean over seeds."""
        return float(self.per_seed.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Expanded percentile bootstrap interval (Hesterberg 2015), centred on the estimate."""
        if self.patients < 2:
            return np.nan, np.nan
        widening = np.sqrt(self.patients / (self.patients - 1))
        tail = special.ndtr(widening * special.stdtrit(self.patients - 1, (1 - LEVEL) / 2))
        # Resampling repeats patients, which biases w-F1 over rare labels, so draws are recentred.
        low, high = np.nanquantile(
            self.draws - np.nanmean(self.draws) + self.mean, [tail, 1 - tail]
        )
        return float(low), float(high)


class Difference(NamedTuple):
    """The difference of two means, with its confidence interval and p-value."""

    mean: float
    low: float
    high: float
    p: float


def resamples(patient: Int[np.ndarray, " examples"], draws: int = DRAWS) -> Iterator[Weights]:
    """How often each example's patient is drawn, some draws at a time.

    The same number of patients gives the same draws, so that runs on one split are paired.
    """
    rng, patients = np.random.default_rng(0), patient.max() + 1
    for start in range(0, draws, _CHUNK):
        size = min(_CHUNK, draws - start)
        drawn = rng.integers(patients, size=(size, patients)) + patients * np.arange(size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        yield counts.astype(float)[:, patient]


def bootstrap(
    metrics: Sequence[Metric], patient: Int[np.ndarray, " examples"], draws: int = DRAWS
) -> Float[np.ndarray, "metrics draws"]:
    """Each metric on each resample of the patients."""
    chunks = resamples(patient, draws)
    return np.hstack([np.array([metric(weights) for metric in metrics]) for weights in chunks])


def difference(first: Estimate, second: Estimate) -> Difference:
    """A two-sided Welch test, whose variance is that of paired patients plus that of the seeds."""
    mean = first.mean - second.mean
    if first.patients < 2:
        return Difference(mean, np.nan, np.nan, 1.0)
    if np.array_equal(first.per_seed, second.per_seed) and np.allclose(first.draws, second.draws):
        return Difference(0.0, 0.0, 0.0, 1.0)  # One model twice, whose seeds are not independent.
    freedom = first.patients - 1
    paired = np.nanvar(first.draws - second.draws) * first.patients / freedom
    parts = [(paired, freedom)] + [
        (seeds.var(ddof=1) / len(seeds), len(seeds) - 1)
        for seeds in (first.per_seed, second.per_seed)
        if len(seeds) > 1
    ]
    error = np.sqrt(sum(variance for variance, _ in parts))
    if error < 1e-6:
        # Every patient differs alike, so all that is left is a sign test.
        return Difference(mean, mean, mean, 1.0 if abs(mean) < 1e-6 else 0.5**freedom)
    welch = error**4 / sum(variance**2 / own for variance, own in parts)
    margin = error * special.stdtrit(welch, (1 + LEVEL) / 2)
    p = 2 * special.stdtr(welch, -abs(mean) / error)
    return Difference(mean, float(mean - margin), float(mean + margin), float(p))


def holm(p: Sequence[float]) -> Float[np.ndarray, " tests"]:
    """Holm-adjusted p-values, which bound the chance of any false finding among the tests."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(np.array(p)[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
