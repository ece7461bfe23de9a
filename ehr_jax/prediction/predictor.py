"""Ranked labels for new patients, as a table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.metrics.labels import ranking
from ehr_jax.prediction.engine import Engine
from ehr_jax.prediction.patients import Patients
from ehr_jax.readers.records import KINDS
from ehr_jax.storage.checkpoint import Checkpoint
from ehr_jax.task import Examples, Limits, Scores
from ehr_jax.terminology.names import code_name

NO_KNOWN_CODE = "no known code"


class Predictor:
    """One way of asking a run: one seed or their mean, raw or calibrated."""

    def __init__(self, run: Checkpoint, engine: Engine, seed: int | None, raw: bool) -> None:
        assert run.decisions
        trained = run.config.seeds
        if seed is not None and seed not in trained:
            raise UserError(f"This run has no seed {seed}. Its seeds are {list(trained)}.")
        self.run, self.engine, self._raw = run, engine, raw
        self.seeds = range(len(trained)) if seed is None else [trained.index(seed)]
        decisions = run.decisions
        self._decision = decisions.ensemble if seed is None else decisions.seeds[self.seeds[0]]

    def questions(self, visits: Visits) -> Examples:
        return self.run.config.spec.task.questions(visits, self.run.config.cohort)

    def probabilities(self, visits: Visits) -> Scores:
        return self._shown(self.engine.scores(self.questions(visits), self.seeds).mean(axis=0))

    def _shown(self, scores: np.ndarray, labels: np.ndarray | slice = slice(None)) -> np.ndarray:
        return scores.astype(float) if self._raw else self._decision.calibrate(scores, labels)

    def tables(self, patients: Patients, top_k: int, limits: Limits) -> Iterator[pd.DataFrame]:
        """The answer, a bounded number of patients at a time."""
        if top_k < 1:
            raise UserError(f"top_k must be 1 or more, not {top_k}.")
        everyone = self.questions(patients.visits)
        for members, scores in self.engine.stream(everyone, self.seeds):
            some = patients.select(members)
            questions = everyone if some is patients else self.questions(some.visits)
            yield self._table(some, questions, scores.mean(axis=0), top_k, limits)

    def _table(
        self, patients: Patients, questions: Examples, scores: Scores, top_k: int, limits: Limits
    ) -> pd.DataFrame:
        task, inputs = self.run.config.spec.task, questions.inputs
        answered = inputs.patient_sums(np.sum([inputs.sizes(kind) for kind in KINDS], axis=0)) > 0
        margins = np.where(answered[:, None], self._decision.margins(scores), -1)
        advice = task.advise(patients.source, questions, margins, self.run.interactions, limits)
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

        label_of_row[blank] = -1
        columns = {
            "patient_id": text(inputs.patient_ids.tolist(), patient),
            "rank": pd.arrays.IntegerArray(place + 1, blank),
            "code": text(codes, label_of_row),
            "name": text([code_name(task.label_kind, code) for code in codes], label_of_row),
            "probability": np.where(blank, np.nan, self._shown(scores[patient, label], label)),
            **{name: values[patient, label] for name, values in advice.columns.items()},
            "flag": text(["", NO_KNOWN_CODE], blank.astype(int)),
        }
        return pd.DataFrame(columns, copy=False)
