"""Platt scaling and reliability bins, on each example's ten best labels.

Those are the labels that people read. Over all labels, the many near zero would hide any error.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from ehr_jax.metrics.labels import LabelSets, Scores, top

BEST_LABELS, BINS = 10, 10
_FLOOR = 1e-7


class BestLabels(NamedTuple):
    """The probability of each example's best labels, and whether each was true."""

    probabilities: Float[np.ndarray, "examples best"]
    outcomes: Bool[np.ndarray, "examples best"]

    @classmethod
    def of(cls, truth: LabelSets, probabilities: Scores) -> Self:
        """Picks them from all labels' probabilities."""
        best = top(probabilities, BEST_LABELS)
        shape = -1, min(BEST_LABELS, truth.shape[1])
        return cls(probabilities[best].reshape(shape), truth[best].reshape(shape))

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Those of all the chunks' examples, in order."""
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    @property
    def bins(self) -> Int[np.ndarray, "examples best"]:
        """The bin of each probability, among ten of equal width."""
        return np.minimum(self.probabilities * BINS, BINS - 1).astype(int)

    @property
    def error(self) -> float:
        """The expected calibration error (ECE)."""
        gaps = np.bincount(self.bins.ravel(), (self.outcomes - self.probabilities).ravel())
        return float(np.abs(gaps).sum() / self.outcomes.size)


class Calibration(NamedTuple):
    """Platt's affine map from a model's logits to calibrated ones.

    Attributes:
        offsets: What the model added to each label's logit only to rank it. It is taken off first.
    """

    slope: float = 1.0
    intercept: float = 0.0
    offsets: Sequence[float] = ()

    def __call__(self, scores: np.ndarray, labels: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The calibrated probabilities. `labels` are those of the scores' last axis."""
        logits = _logits(scores) - (np.asarray(self.offsets)[labels] if self.offsets else 0)
        return 1 / (1 + np.exp(-self.slope * logits - self.intercept))


def platt(best: BestLabels) -> tuple[float, float]:
    """The slope and intercept with the least log-loss.

    A unit Gaussian prior around the identity keeps a handful of patients from overruling the model.
    """
    logits, outcomes = _logits(best.probabilities.ravel()), best.outcomes.ravel()
    identity = np.array([1.0, 0.0])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        mapped, away = line[0] * logits + line[1], line - identity
        errors = scipy.special.expit(mapped) - outcomes
        entropy = (np.logaddexp(0, mapped) - outcomes * mapped).sum()
        return entropy + away @ away / 2, np.array([errors @ logits, errors.sum()]) + away

    fitted = scipy.optimize.minimize(loss, identity, jac=True, bounds=[(0.01, None), (None, None)])
    return float(fitted.x[0]), float(fitted.x[1])


def _logits(scores: np.ndarray) -> np.ndarray:
    clipped = np.clip(scores.astype(float), _FLOOR**2, 1 - _FLOOR)
    return np.log(clipped / (1 - clipped))
