"""Patients' visits in time order, each a set of codes of three kinds."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from ehr_jax.readers.records import KINDS

Vocabularies = Mapping[str, tuple[str, ...]]
PER_VISIT = ("visit_ids", "times", "ages", "sexes")


def ranges(starts: Int[np.ndarray, " n"], lengths: Int[np.ndarray, " n"]) -> np.ndarray:
    """`start, start + 1, ..., start + length - 1` for each pair, joined."""
    ends = np.cumsum(lengths)
    return np.arange(lengths.sum()) + np.repeat(starts - (ends - lengths), lengths)


def entry_rows(matrix: sparse.csr_array) -> Int[np.ndarray, " entries"]:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def selector(sources: Int[np.ndarray, " rows"], columns: int) -> sparse.csr_array:
    """The matrix whose row i is one-hot at `sources[i]`, or empty where that is negative."""
    known = sources >= 0
    offsets = np.concatenate([[0], np.cumsum(known)]).astype(np.int32)
    entries = np.ones(known.sum(), np.int8), sources[known].astype(np.int32), offsets
    return sparse.csr_array(entries, shape=(len(sources), columns))


@functools.lru_cache(maxsize=16)
def places(vocabulary: tuple[str, ...]) -> dict[str | None, int]:
    return {code: place for place, code in enumerate(vocabulary)}


@dataclasses.dataclass(frozen=True)
class Visits:
    """Visits grouped by patient, oldest first. Every patient has at least one.

    Attributes:
        ages: In years; NaN if unknown.
        sexes: `F`, `M`, or empty if unknown.
        codes: For each kind, a visits × vocabulary matrix with sorted indices. A drug's entry
            counts the source's rows, and any other is 1 / rank. Merged codes add up.
        vocabularies: For each kind, the code of each column.
    """

    patient_ids: Shaped[np.ndarray, " patients"]
    lengths: Int[np.ndarray, " patients"]
    visit_ids: Shaped[np.ndarray, " visits"]
    times: Shaped[np.ndarray, " visits"]
    ages: Float[np.ndarray, " visits"]
    sexes: Shaped[np.ndarray, " visits"]
    codes: Mapping[str, sparse.csr_array]
    vocabularies: Vocabularies

    def __len__(self) -> int:
        return len(self.visit_ids)

    @property
    def kinds(self) -> list[str]:
        """Those with a vocabulary."""
        return [kind for kind in KINDS if self.vocabularies[kind]]

    @property
    def first(self) -> Int[np.ndarray, " patients"]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def last(self) -> Int[np.ndarray, " patients"]:
        return np.cumsum(self.lengths) - 1

    @property
    def patient(self) -> Int[np.ndarray, " visits"]:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def position(self) -> Int[np.ndarray, " visits"]:
        """How many visits of the same patient came before."""
        return ranges(np.zeros_like(self.lengths), self.lengths)

    def sizes(self, kind: str) -> Int[np.ndarray, " visits"]:
        return np.diff(self.codes[kind].indptr).astype(np.int64)

    def patient_sums(self, values: Shaped[np.ndarray, " visits"]) -> Int[np.ndarray, " patients"]:
        return np.bincount(self.patient, values, len(self.lengths)).astype(np.int64)

    def take(self, rows: Int[np.ndarray, " kept"], **patients: Any) -> Self:
        """These rows in this order, with new `patient_ids` and `lengths` if those change."""
        changed: dict[str, Any] = {name: getattr(self, name)[rows] for name in PER_VISIT}
        changed["codes"] = {kind: matrix[rows] for kind, matrix in self.codes.items()}
        return dataclasses.replace(self, **changed | patients)

    def keep(self, mask: Bool[np.ndarray, " visits"]) -> Self:
        """These visits alone. A patient left with none is dropped."""
        if mask.all():
            return self
        lengths = self.patient_sums(mask)
        left = lengths > 0
        return self.take(
            np.flatnonzero(mask), patient_ids=self.patient_ids[left], lengths=lengths[left]
        )

    def of_patients(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        """These patients in this order; one may be named many times."""
        rows = ranges(self.first[patients], self.lengths[patients])
        return self.take(
            rows, patient_ids=self.patient_ids[patients], lengths=self.lengths[patients]
        )

    def with_empty_visits(self, added: pd.DataFrame) -> Self:
        """Adds a newest visit for each `patient_id`, with its `visit_id` and `time`."""
        owners = np.r_[self.patient_ids[self.patient], np.asarray(added["patient_id"], str)]
        order = owners.argsort(kind="stable")
        patient_ids, lengths = np.unique(owners, return_counts=True)
        rows = selector(np.where(order < len(self), order, -1), len(self))
        return dataclasses.replace(
            self,
            patient_ids=patient_ids,
            lengths=lengths,
            visit_ids=np.r_[self.visit_ids, np.asarray(added["visit_id"], str)][order],
            times=np.r_[self.times, added["time"].to_numpy()][order],
            ages=np.r_[self.ages, np.full(len(added), np.nan)][order],
            sexes=np.r_[self.sexes, np.full(len(added), "")][order],
            codes={kind: (rows @ matrix).sorted_indices() for kind, matrix in self.codes.items()},
        )

    def rename(self, kind: str, names: Sequence[str | None], vocabulary: Sequence[str]) -> Self:
        """Moves column i to the column called `names[i]`, or drops it if there is none."""
        vocabulary = tuple(vocabulary)
        columns = places(vocabulary)
        targets = np.array([columns.get(name, -1) for name in names], int)
        matrix = self.codes[kind] @ selector(targets, len(vocabulary))
        return dataclasses.replace(
            self,
            codes={**self.codes, kind: matrix.sorted_indices()},
            vocabularies={**self.vocabularies, kind: vocabulary},
        )

    def restrict(self, vocabularies: Vocabularies) -> Self:
        """Re-indexes every kind by the given vocabulary, without the codes outside it."""
        visits = self
        for kind in KINDS:
            visits = visits.rename(kind, self.vocabularies[kind], vocabularies[kind])
        return visits

    def delay(self, kinds: Sequence[str]) -> Self:
        """Gives each visit the previous visit's codes of these kinds, and a first visit none."""
        previous = selector(np.where(self.position > 0, np.arange(len(self)) - 1, -1), len(self))
        delayed = {kind: (previous @ self.codes[kind]).sorted_indices() for kind in kinds}
        return dataclasses.replace(self, codes={**self.codes, **delayed})
