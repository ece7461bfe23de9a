"""Features beyond sets of codes: times, age, sex, ranks, and how each code has recurred.

Whatever is unknown is 0, which stands for a typical value.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ehr_jax.batching.code_sets import pad
from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.visits import ORDERS, RECIPROCAL_RANK, Visits, entry_rows, ranges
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


def prominence(visits: Visits, kind: str) -> Float[np.ndarray, " entries"]:
    """How far each code stands out in its visit.

    For a drug it is the logarithm of its orders, less the mean over the visit's drugs. For other
    codes it is 1 / rank, less its mean. A source without counts or ranks thus gives zeros.
    """
    if ORDERS in visits.channels[kind]:
        logs = {k: np.log(own[ORDERS]) for k, own in visits.channels.items() if ORDERS in own}
        return _centred(visits, logs)[kind]
    weights = visits.channels[kind].get(RECIPROCAL_RANK, np.zeros(visits.codes[kind].nnz))
    return _centred(visits, {kind: np.where(weights < _UNRANKED_BELOW, 0, weights.clip(max=1))})[
        kind
    ]


def _centred(visits: Visits, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each kind's values, less the mean of all of them in the same visit."""
    rows = {kind: entry_rows(visits.codes[kind]) for kind in values}
    totals = sum(np.bincount(rows[kind], own, len(visits)) for kind, own in values.items())
    means = totals / np.maximum(visits.sizes(*values), 1)
    return {kind: own - means[rows[kind]] for kind, own in values.items()}


class Traits(Part):
    """The `traits` of each visit."""

    name = "traits"

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self._traits = traits(self.visits)

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Float[np.ndarray, "visits traits"]:
        return pad(self._traits[rows.visits], budget["visits"], 0)


class Turnover(Part):
    """For each visit and kind: how many codes it has, and how they differ from the visit before."""

    name = "turnover"

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        visits, before, columns = self.visits, self.visits.delay(self.visits.kinds), []
        for kind in sorted(visits.kinds):
            now, earlier = visits.sizes(kind), before.sizes(kind)
            kept = np.diff((visits.codes[kind] * before.codes[kind]).indptr)
            columns += [*np.log1p([now, now - kept, earlier - kept]), kept / np.maximum(earlier, 1)]
        self._turnover = np.stack(columns, axis=1, dtype=np.float32)

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Float[np.ndarray, "visits features"]:
        return pad(self._turnover[rows.visits], budget["visits"], 0)


class Prominence(Part):
    """The `prominence` of each diagnosis, and of each drug if the cohort has order counts."""

    name = "prominence"

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        visits = self.visits
        kinds = (k for k in visits.kinds if k == "diagnosis" or ORDERS in visits.channels[k])
        self._prominence = {kind: prominence(visits, kind) for kind in kinds}

    def build(
        self, rows: UnpaddedBatch, budget: Budget
    ) -> dict[str, Float[np.ndarray, " _entries"]]:
        return {
            kind: pad(values[self.visits.entries(kind, rows.visits)], budget[kind] + 1, 0)
            for kind, values in self._prominence.items()
        }


class OwnLabels(NamedTuple):
    """Each label in an example's own history. Padding has an example one past the last."""

    examples: Int[np.ndarray, " pairs"]
    labels: Int[np.ndarray, " pairs"]
    recurrence: Float[np.ndarray, "pairs features"]


class Recurrence(Part):
    """How recently, how often and how prominently each label occurred in an example's history."""

    name = "own"
    RECENCY, TIMES, RANKS = 3, (6, 7), (8, 9)  # Places among the features.

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        visits = self.visits
        self._kind, self._days = examples.label_kind, _days(visits)
        self._prominence, matrix = prominence(visits, self._kind), visits.codes[self._kind]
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
        rank = self._prominence[self.visits.entries(self._kind, rows.visits)[entry]]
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
