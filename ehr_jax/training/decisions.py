"""What is fitted on validation scores: how a set is chosen, and calibration."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

from ehr_jax.metrics.labels import CALIBRATED_LABELS, best_threshold, top
from ehr_jax.task import Examples, LabelSets, Prediction, Scores, Task

SeedScores = Float[np.ndarray, "seeds examples labels"]
_FLOOR = 1e-7
_LARGEST_SET = 64


class Decision(NamedTuple):
    """A cut on raw scores, and Platt's map from their logits to calibrated ones.

    Ranks and sets come from raw scores, so calibration changes neither.

    Attributes:
        threshold: None where each example gets the set with the best expected Jaccard.
        lift: What the model added to each label's logit for ranking, which calibration takes off.
    """

    threshold: float | None
    slope: float = 1.0
    intercept: float = 0.0
    lift: Sequence[float] = ()

    @classmethod
    def cut(cls, decoding: str, task: Task, validation: Examples, scores: Scores) -> Self:
        if decoding == "threshold":
            return cls(best_threshold(scores[validation.scored], task.set_quality(validation)))
        return cls(0.5 if decoding == "half" else None)

    def margins(self, scores: Scores) -> Scores:
        """By how much each score passes the cut."""
        return scores - (jaccard_cut(scores) if self.threshold is None else self.threshold)

    def choose(self, scores: Scores) -> Prediction:
        return Prediction(scores, self.margins(scores) >= 0)

    def calibrate(self, scores: np.ndarray, labels: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`labels` are those of the scores' last axis."""
        logits = _logits(scores) - (np.asarray(self.lift)[labels] if self.lift else 0)
        return 1 / (1 + np.exp(-self.slope * logits - self.intercept))


@dataclasses.dataclass(frozen=True)
class Decisions:
    """For each seed, for the mean of their scores, and for references that need a threshold."""

    seeds: list[Decision]
    ensemble: Decision
    references: dict[str, float | None]

    @classmethod
    def fit(
        cls,
        decoding: str,
        task: Task,
        validation: Examples,
        scores: SeedScores,
        training: Examples,
        lift: Sequence[float] = (),
    ) -> Self:
        truth = validation.truth[validation.scored]

        def decide(own: Scores) -> Decision:
            cut = Decision.cut(decoding, task, validation, own)
            unlifted = Decision(None, lift=lift).calibrate(own[validation.scored])
            return Decision(cut.threshold, *platt(truth, unlifted), lift)

        references = {
            name: Decision.cut("threshold", task, validation, answer).threshold
            for name, answer in task.references(training.frequency, validation).items()
            if not isinstance(answer, Prediction)
        }
        return cls([decide(own) for own in scores], decide(scores.mean(axis=0)), references)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        seeds = [Decision(**decision) for decision in saved["seeds"]]
        return cls(seeds, Decision(**saved["ensemble"]), saved["references"])

    def to_json(self) -> dict[str, Any]:
        seeds = [decision._asdict() for decision in self.seeds]
        return {"seeds": seeds, "ensemble": self.ensemble._asdict(), "references": self.references}

    def per_seed(self, scores: SeedScores) -> list[Prediction]:
        return [decision.choose(own) for decision, own in zip(self.seeds, scores, strict=True)]

    def of_reference(self, name: str, answer: Prediction | Scores) -> Prediction:
        if isinstance(answer, Prediction):
            return answer
        return Decision(self.references[name]).choose(answer)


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


def platt(truth: LabelSets, scores: Scores) -> tuple[float, float]:
    """The slope and intercept that best fit each example's best labels, which people read.

    A unit Gaussian prior around the identity keeps a handful of patients from overruling the model.
    """
    best = top(scores, CALIBRATED_LABELS)
    logits, outcomes, identity = _logits(scores[best]), truth[best], np.array([1.0, 0.0])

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
