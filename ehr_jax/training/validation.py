"""All that is chosen on validation patients: the epoch, the decoders and the calibration."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, PyTree

from ehr_jax.cohort.split import VALIDATION
from ehr_jax.metrics import weighted
from ehr_jax.metrics.calibration import BestLabels, Calibration, platt
from ehr_jax.metrics.labels import Scores
from ehr_jax.task import Decoder, Frequency, Prediction
from ehr_jax.training import steps
from ehr_jax.training.prepare import Prepared
from ehr_jax.training.scoring import SeedScores
from ehr_jax.training.states import Postprocessor


def with_ensemble(scores: SeedScores) -> list[Scores]:
    """Each seed's scores, and last their mean. One seed is its own mean, so it comes once."""
    return [*scores, scores.mean(axis=0)] if len(scores) > 1 else [*scores]


class Validation:
    """Keeps the validation patients' batches, since every epoch scores them."""

    def __init__(self, prepared: Prepared) -> None:
        self._task, self._scorer = prepared.task, prepared.scorer
        self._decoding = prepared.config.training.decoding
        self._chunks = list(prepared.chunks(VALIDATION))

    def __call__(
        self, params: PyTree, hyperparameters: steps.Hyperparameters = frozendict()
    ) -> Float[np.ndarray, " members"]:
        """Each member's selection metric, or NaN if its scores are not finite."""
        members, by_chunk = self._scorer.load(params, hyperparameters), []
        finite = np.array(True)
        for chunk in self._chunks:
            scores = self._scorer(members, chunk)
            finite = finite & np.isfinite(scores).all(axis=(1, 2))
            scores = scores if finite.all() else np.nan_to_num(scores)
            by_chunk.append(
                [self._task.selection(self._decoding, chunk.examples, s) for s in scores]
            )
        values = [weighted.concatenate(own).value for own in zip(*by_chunk, strict=True)]
        return np.where(finite, values, np.nan)

    def postprocessors(
        self, params: PyTree, hyperparameters: steps.Hyperparameters, offsets: Sequence[float]
    ) -> list[Postprocessor]:
        """The decoder and calibration of each of `with_ensemble`'s scores."""
        members, plain = self._scorer.load(params, hyperparameters), Calibration(offsets=offsets)
        qualities, best = [], []
        for chunk in self._chunks:
            examples, scores = chunk.examples, with_ensemble(self._scorer(members, chunk))
            truth = examples.truth[examples.scored]
            best.append([BestLabels.of(truth, plain(own[examples.scored])) for own in scores])
            qualities.append(
                [self._task.decoder_qualities(self._decoding, examples, own) for own in scores]
            )
        return [
            Postprocessor(
                self._task.best_decoder(self._decoding, totals),
                Calibration(*platt(BestLabels.concatenate(own)), offsets),
            )
            for totals, *own in zip(np.sum(qualities, axis=0), *best, strict=True)
        ]

    def reference_decoders(self, frequency: Frequency) -> dict[str, Decoder]:
        """A threshold for each reference that gives bare scores."""
        task, totals = self._task, dict[str, np.ndarray]()
        for chunk in self._chunks:
            for name, scores in task.references(frequency, chunk.examples).items():
                if not isinstance(scores, Prediction):
                    qualities = task.decoder_qualities("threshold", chunk.examples, scores)
                    totals[name] = totals.get(name, 0) + qualities
        return {name: task.best_decoder("threshold", own) for name, own in totals.items()}
