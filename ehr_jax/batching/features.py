"""What records hold beyond sets of codes: times, age, sex, ranks, and how each code has recurred.

Whatever is unknown is 0, which stands for a typical value.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ehr_jax.batching.code_sets import pad
from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.visits import Visits, entry_rows, ranges
from ehr_jax.task import REPEAT_DECAY, Examples

GAP = 3  # The place among the traits of the time since the previous visit.
_UNRANKED_BELOW = 1e-4
_DAY = np.timedelta64(1, "D")
_LOG_YEAR = np.log1p(365)


def traits(visits: Visits) -> Float[np.ndarray, "visits traits"]:
    """Age, sex, earlier visits, and time since the previous and the first, near unit scale."""
    days, position = _days(visits), visits.position
    gaps = np.diff(days, prepend=0) * (position > 0)
    columns = [
        np.nan_to_num((visits.ages - 60) / 20),
        (visits.sexes == "F") * 1.0 - (visits.sexes == "M"),
        np.log1p(position),
        *(np.log1p(elapsed.clip(0)) / _LOG_YEAR for elapsed in (gaps, days)),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


def _days(visits: Visits) -> Float[np.ndarray, " visits"]:
    return (visits.times - visits.times[visits.first][visits.patient]) / _DAY


def prominence(diagnoses: sparse.csr_array) -> Float[np.ndarray, " entries"]:
    """1 / rank, less its mean in the visit."""
    visit, weights = entry_rows(diagnoses), diagnoses.data.clip(max=1)
    weights = np.where(weights < _UNRANKED_BELOW, 0, weights)
    return weights - np.bincount(visit, weights)[visit] / np.bincount(visit)[visit]


class Traits(Part):
    name = "traits"

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self._traits = traits(self.visits)

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Float[np.ndarray, "visits traits"]:
        return pad(self._traits[rows.visits], budget["visits"], 0)


class Prominence(Part):
    name = "prominence"

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Float[np.ndarray, " entries"]:
        if "diagnosis" not in rows.codes:
            return np.zeros(0, np.float32)
        return pad(prominence(rows.codes["diagnosis"]), budget["diagnosis"] + 1, 0)


class OwnLabels(NamedTuple):
    """Each label in an example's own history. Padding has an example one past the last."""

    examples: Int[np.ndarray, " pairs"]
    labels: Int[np.ndarray, " pairs"]
    recurrence: Float[np.ndarray, "pairs features"]


class Recurrence(Part):
    name = "own"
    RECENCY, TIMES, RANKS = 3, (6, 7), (8, 9)  # Places among the features.

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        visits = self.visits
        self._kind, self._days = examples.label_kind, _days(visits)
        matrix = visits.codes[self._kind]
        visit = entry_rows(matrix)
        pairs = visits.patient[visit] * matrix.shape[1] + matrix.indices
        new = np.bincount(visit[np.unique(pairs, return_index=True)[1]], minlength=len(visits))
        so_far = new.cumsum() - (new.cumsum() - new)[visits.first][visits.patient]
        self.needs["own"], self.room["own"] = np.where(examples.of_row >= 0, so_far, 0), 24

    def build(self, rows: UnpaddedBatch, budget: Budget) -> OwnLabels:
        matrix, earlier = rows.codes[self._kind], rows.positions[rows.newest]
        starts = matrix.indptr[rows.newest - earlier]
        counts = matrix.indptr[rows.newest + 1] - starts
        example, entry = np.repeat(np.arange(len(starts)), counts), ranges(starts, counts)
        visit, newest, days = (
            entry_rows(matrix)[entry],
            rows.newest[example],
            self._days[rows.visits],
        )
        ago, elapsed = newest - visit, np.abs(days[newest] - days[visit])
        rank = prominence(matrix)[entry] * (self._kind == "diagnosis")
        pairs, pair = np.unique(
            example * matrix.shape[1] + matrix.indices[entry], return_inverse=True
        )
        weights = [
            ago == 0,
            ago == 1,
            ago == 2,
            REPEAT_DECAY**ago,
            np.ones(len(ago)),
            1 / (earlier[example] + 1),
            np.exp(-elapsed / 30),
            np.exp(-elapsed / 365),
            rank * (ago == 0),
            rank * REPEAT_DECAY**ago,
        ]
        # arcsinh keeps a count of hundreds near the others' scale.
        features = np.arcsinh([np.bincount(pair, weight) for weight in weights]).T
        examples, labels = np.divmod(pairs, matrix.shape[1])
        size = max(budget["own"], 1)
        return OwnLabels(
            pad(examples, size, max(budget["examples"], 1)),
            pad(labels, size, 0),
            pad(features, size, 0),
        )
