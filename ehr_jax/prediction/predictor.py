"""Ranked labels for new patients, as a table."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.labels import Scores, ranking
from ehr_jax.model import Heatmap
from ehr_jax.prediction.patients import NewPatients
from ehr_jax.task import Cases, Examples
from ehr_jax.terminology.names import code_name
from ehr_jax.training.scoring import Chunk, Scorer, new_chunks
from ehr_jax.training.states import TrainedModel

NO_KNOWN_CODE = "no known code"


class Predictor:
    """A trained model kept ready to answer, with one of its seeds or with their mean.

    Attributes:
        seeds: The seeds whose scores are averaged.
    """

    def __init__(self, trained: TrainedModel, scorer: Scorer, seed: int | None) -> None:
        self.trained, self.seeds, self._scorer = trained, trained.config.seeds, scorer
        params, self._fitted = trained.params, trained.ensemble
        if seed is not None:
            if seed not in self.seeds:
                raise UserError(f"This run has no seed {seed}. Its seeds are {list(self.seeds)}.")
            place, self.seeds = self.seeds.index(seed), (seed,)
            params = jax.tree.map(lambda leaf: leaf[place : place + 1], params)
            self._fitted = trained.seeds[place]
        self._members = scorer.load(params)

    def probabilities(self, visits: Visits, raw: bool) -> Scores:
        """Each patient's probability of each label."""
        scores = [self._scores(chunk) for chunk in self._chunks(visits)]
        return self._shown(np.concatenate(scores), raw)

    def heatmaps(self, patient: Visits) -> list[Heatmap]:
        """The model's inner quantities for one patient."""
        return self._scorer.heatmaps(self._members, next(self._chunks(patient)))

    def tables(
        self, patients: NewPatients, top_k: int, raw: bool, request: Any
    ) -> Iterator[pd.DataFrame]:
        """The answer, a bounded number of patients at a time. `request` is the task's."""
        if top_k < 1:
            raise UserError(f"top_k must be 1 or more, not {top_k}.")
        for chunk in self._chunks(patients.visits):
            yield self._table(
                patients.select(chunk.patients),
                chunk.examples,
                self._scores(chunk),
                top_k,
                raw,
                request,
            )

    def _chunks(self, visits: Visits) -> Iterator[Chunk]:
        config = self.trained.config
        return new_chunks(config, self.trained.task.questions(visits, config.cohort))

    def _scores(self, chunk: Chunk) -> Scores:
        return self._scorer(self._members, chunk).mean(axis=0)

    def _shown(
        self, scores: np.ndarray, raw: bool, labels: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        return scores.astype(float) if raw else self._fitted.calibration(scores, labels)

    def _table(
        self,
        patients: NewPatients,
        questions: Examples,
        scores: Scores,
        top_k: int,
        raw: bool,
        request: Any,
    ) -> pd.DataFrame:
        task, inputs = self.trained.task, questions.inputs
        answered = inputs.patient_sums(inputs.sizes(*inputs.codes)) > 0
        known = np.where(answered[:, None], scores, np.nan)
        run = self._fitted.decoder, self.trained.config.cohort, self.trained.profile
        cases = Cases(patients.record, questions, known, patients.unknown_share(), *run)
        advice = task.advise(cases, request)
        if not advice.allowed.any():
            raise UserError("Every label of this run is avoided. Avoid fewer.")
        order = ranking(np.where(advice.allowed, scores, -1))[:, : advice.allowed.sum()]
        listed = np.take_along_axis(advice.listed, order, axis=1)
        # A patient with no known code keeps one row, for the flag.
        listed |= np.arange(order.shape[1]) < np.where(answered, top_k, 1)[:, None]
        patient, place = np.nonzero(listed)
        label, blank = order[patient, place], ~answered[patient]

        used, label_of_row = np.unique(label, return_inverse=True)
        codes = [questions.labels[i] for i in used]

        def text(values: list[str], rows: np.ndarray) -> pd.api.extensions.ExtensionArray:
            return pd.array(values, dtype="str").take(rows, allow_fill=True)

        label_of_row[blank], flags = -1, list(advice.flags)
        for unknown in np.flatnonzero(~answered):
            flags[unknown] = " | ".join(filter(None, [NO_KNOWN_CODE, flags[unknown]]))
        columns = {
            "patient_id": text(inputs.patient_ids.tolist(), patient),
            "rank": pd.arrays.IntegerArray(place + 1, blank),
            "code": text(codes, label_of_row),
            "name": text([code_name(task.label_kind, code) for code in codes], label_of_row),
            "probability": np.where(blank, np.nan, self._shown(scores[patient, label], raw, label)),
            **{name: values[patient, label] for name, values in advice.columns.items()},
            "flag": text(flags, patient),
        }
        return pd.DataFrame(columns, copy=False)
