"""Patients' visits in time order. A visit holds a set of codes of each kind."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

type Vocabularies = Mapping[str, tuple[str, ...]]
type Channels = Mapping[str, Shaped[np.ndarray, " _entries"]]
PER_VISIT = ("visit_ids", "times", "ages", "sexes")
# The kinds that are made from `medication`: drugs outside a cohort's classes, those that a cohort
# leaves out for their local route, and orders that could not be mapped.
OTHER_MEDICATION, LOCAL_MEDICATION = "other_medication", "local_medication"
UNREAD_MEDICATION = "unread_medication"
# The channels: how many orders a drug had, and 1 / rank of a diagnosis or procedure.
ORDERS, RECIPROCAL_RANK = "orders", "reciprocal_rank"


def kind_name(kind: str) -> str:
    """A kind of code in words, for people to read."""
    return kind.replace("_", " ")


def ranges(
    starts: Int[np.ndarray, " ranges"], lengths: Int[np.ndarray, " ranges"]
) -> Int[np.ndarray, " total"]:
    """`start, start + 1, ..., start + length - 1` for each pair, joined."""
    ends = np.cumsum(lengths)
    return np.arange(lengths.sum()) + np.repeat(starts - (ends - lengths), lengths)


def entry_rows(matrix: sparse.csr_array) -> Int[np.ndarray, " entries"]:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def selector(sources: Int[np.ndarray, " rows"], columns: int) -> sparse.csr_array:
    """The boolean matrix whose row i is one-hot at `sources[i]`."""
    return code_matrix(sources, np.ones_like(sources), columns)


def code_matrix(
    columns: Int[np.ndarray, " entries"], sizes: Int[np.ndarray, " visits"], codes: int
) -> sparse.csr_array:
    """The boolean visits × codes matrix whose rows take `sizes` of the `columns` in turn."""
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    entries = np.ones(len(columns), bool), columns.astype(np.int32, copy=False), offsets
    return sparse.csr_array(entries, shape=(len(sizes), codes))


@functools.lru_cache(maxsize=16)
def code_columns(vocabulary: tuple[str, ...]) -> dict[str | None, int]:
    """The column of each code of a vocabulary."""
    return {code: column for column, code in enumerate(vocabulary)}


@dataclasses.dataclass(frozen=True)
class Visits:
    """Visits grouped by patient, oldest first. Every patient has at least one.

    The keys of `codes`, `channels` and `vocabularies` are the kinds of code, such as `diagnosis`.

    Attributes:
        lengths: How many visits each patient has.
        ages: In years; NaN if unknown.
        sexes: `F`, `M`, or empty if unknown.
        codes: For each kind, a boolean visits × vocabulary matrix with sorted indices.
        channels: For each kind, named arrays with a number for each entry of its matrix.
        vocabularies: For each kind, the code of each column.
    """

    patient_ids: Shaped[np.ndarray, " patients"]
    lengths: Int[np.ndarray, " patients"]
    visit_ids: Shaped[np.ndarray, " visits"]
    times: Shaped[np.ndarray, " visits"]
    ages: Float[np.ndarray, " visits"]
    sexes: Shaped[np.ndarray, " visits"]
    codes: Mapping[str, sparse.csr_array]
    channels: Mapping[str, Channels]
    vocabularies: Vocabularies

    def __len__(self) -> int:
        return len(self.visit_ids)

    @property
    def kinds(self) -> list[str]:
        """The kinds whose vocabulary is not empty."""
        return [kind for kind, vocabulary in self.vocabularies.items() if vocabulary]

    @functools.cached_property
    def first(self) -> Int[np.ndarray, " patients"]:
        """The row of each patient's first visit."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def last(self) -> Int[np.ndarray, " patients"]:
        """The row of each patient's last visit."""
        return np.cumsum(self.lengths) - 1

    @functools.cached_property
    def patient(self) -> Int[np.ndarray, " visits"]:
        """The index of each visit's patient."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @functools.cached_property
    def position(self) -> Int[np.ndarray, " visits"]:
        """How many visits of the same patient came before each."""
        return ranges(np.zeros_like(self.lengths), self.lengths)

    def sizes(self, *kinds: str) -> Int[np.ndarray, " visits"]:
        """How many codes of these kinds each visit has."""
        return np.diff(np.sum([self.codes[kind].indptr for kind in kinds], axis=0, dtype=np.int64))

    def entries(self, kind: str, rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " entries"]:
        """Where these visits' codes lie in the kind's matrix and channels."""
        offsets = self.codes[kind].indptr
        return ranges(offsets[rows], offsets[rows + 1] - offsets[rows])

    def patient_sums(self, values: Shaped[np.ndarray, " visits"]) -> Int[np.ndarray, " patients"]:
        """The total of each patient's values, which are whole numbers or booleans."""
        return np.bincount(self.patient, values, len(self.lengths)).astype(np.int64)

    def take(self, rows: Int[np.ndarray, " kept"], **patients: Any) -> Self:
        """These rows in this order, with new `patient_ids` and `lengths` if those change."""
        per_visit = {name: getattr(self, name)[rows] for name in PER_VISIT}
        return dataclasses.replace(self, **per_visit | self._codes_of(rows, self.codes) | patients)

    def keep(self, mask: Bool[np.ndarray, " visits"]) -> Self:
        """These visits alone. A patient who is left with none is dropped."""
        if mask.all():
            return self
        lengths = self.patient_sums(mask)
        left = lengths > 0
        return self.take(
            np.flatnonzero(mask), patient_ids=self.patient_ids[left], lengths=lengths[left]
        )

    def of_patients(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        """These patients in this order. One may be named many times."""
        rows = ranges(self.first[patients], self.lengths[patients])
        return self.take(
            rows, patient_ids=self.patient_ids[patients], lengths=self.lengths[patients]
        )

    def with_empty_visits(self, patient_ids: Shaped[np.ndarray, " added"], **added: Any) -> Self:
        """Adds a newest visit for each of these patients. `added` has its `PER_VISIT` arrays."""
        owners = np.r_[self.patient_ids[self.patient], patient_ids]
        order = owners.argsort(kind="stable")
        patient_ids, lengths = np.unique(owners, return_counts=True)
        per_visit = {name: np.r_[getattr(self, name), added[name]][order] for name in PER_VISIT}
        codes = self._codes_of(np.where(order < len(self), order, -1), self.codes)
        return dataclasses.replace(
            self, patient_ids=patient_ids, lengths=lengths, **per_visit | codes
        )

    def latest(self, mask: Bool[np.ndarray, " visits"]) -> Int[np.ndarray, " visits"]:
        """For each visit, the patient's latest marked row up to and including it, or -1."""
        rows = np.maximum.accumulate(np.where(mask, np.arange(len(self)), -1))
        return np.where(rows >= self.first[self.patient], rows, -1)

    def delay(self, kinds: Iterable[str]) -> Self:
        """Gives each visit the previous visit's codes of these kinds, and a first visit none."""
        previous = np.where(self.position > 0, np.arange(len(self)) - 1, -1)
        return dataclasses.replace(self, **self._codes_of(previous, kinds))

    def with_kind(
        self, kind: str, matrix: sparse.csr_array, channels: Channels, vocabulary: tuple[str, ...]
    ) -> Self:
        """Adds or replaces one kind of code."""
        return dataclasses.replace(
            self,
            codes={**self.codes, kind: matrix},
            channels={**self.channels, kind: channels},
            vocabularies={**self.vocabularies, kind: vocabulary},
        )

    def without_channel(self, name: str) -> Self:
        """Drops a channel from every kind that has it."""
        channels = {
            kind: {other: values for other, values in own.items() if other != name}
            for kind, own in self.channels.items()
        }
        return dataclasses.replace(self, channels=channels)

    def keep_entries(self, kind: str, mask: Bool[np.ndarray, " entries"]) -> Self:
        """Drops the other entries of a kind's matrix. A visit that is left empty stays."""
        matrix = self.codes[kind]
        sizes = np.bincount(entry_rows(matrix)[mask], minlength=len(self))
        channels = {name: values[mask] for name, values in self.channels[kind].items()}
        matrix = code_matrix(matrix.indices[mask], sizes, matrix.shape[1])
        return self.with_kind(kind, matrix, channels, self.vocabularies[kind])

    def copy_entries(
        self, kind: str, entries: Int[np.ndarray, " copies"], rows: Int[np.ndarray, " copies"]
    ) -> Self:
        """Adds a copy of each of these entries to a row, unless that row already has the code."""
        matrix = self.codes[kind]
        entries, rows = np.r_[np.arange(matrix.nnz), entries], np.r_[entry_rows(matrix), rows]
        cells = rows * np.int64(matrix.shape[1]) + matrix.indices[entries]
        kept = np.unique(cells, return_index=True)[1]
        entries, sizes = entries[kept], np.bincount(rows[kept], minlength=len(self))
        channels = {name: values[entries] for name, values in self.channels[kind].items()}
        matrix = code_matrix(matrix.indices[entries], sizes, matrix.shape[1])
        return self.with_kind(kind, matrix, channels, self.vocabularies[kind])

    def rename(self, kind: str, names: Sequence[str | None], vocabulary: Sequence[str]) -> Self:
        """Moves column i to the column called `names[i]`, or drops it if there is none.

        Where two codes of a visit get one name, their channels add up.
        """
        vocabulary, matrix = tuple(vocabulary), self.codes[kind]
        known, width = code_columns(vocabulary), np.int64(max(len(vocabulary), 1))
        columns = np.array([known.get(name, -1) for name in names], np.int32)[matrix.indices]
        kept = np.flatnonzero(columns >= 0)
        cells = entry_rows(matrix)[kept] * width + columns[kept]
        order = cells.argsort(kind="stable")
        cells, kept = cells[order], kept[order]
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        channels = {
            name: np.add.reduceat(values[kept], starts, dtype=values.dtype)
            for name, values in self.channels[kind].items()
        }
        sizes = np.bincount(cells[starts] // width, minlength=len(self))
        matrix = code_matrix(columns[kept[starts]], sizes, len(vocabulary))
        return self.with_kind(kind, matrix, channels, vocabulary)

    def recode(self, names: Mapping[str, Sequence[str | None]], vocabularies: Vocabularies) -> Self:
        """Renames each kind of `vocabularies` into its vocabulary, and drops any other kind."""
        kept: dict[str, Any] = {
            field: {kind: getattr(self, field)[kind] for kind in vocabularies}
            for field in ("codes", "channels", "vocabularies")
        }
        visits = dataclasses.replace(self, **kept)
        for kind, vocabulary in vocabularies.items():
            visits = visits.rename(kind, names[kind], vocabulary)
        return visits

    def _codes_of(self, rows: Int[np.ndarray, " rows"], kinds: Iterable[str]) -> dict[str, Any]:
        """`codes` and `channels` with these kinds taken from these rows. Row -1 has no code."""
        codes, channels = dict(self.codes), dict(self.channels)
        for kind in kinds:
            matrix = self.codes[kind]
            sizes = np.where(rows >= 0, matrix.indptr[rows + 1] - matrix.indptr[rows], 0)
            entries = ranges(matrix.indptr[rows], sizes)
            codes[kind] = code_matrix(matrix.indices[entries], sizes, matrix.shape[1])
            channels[kind] = {name: own[entries] for name, own in self.channels[kind].items()}
        return {"codes": codes, "channels": channels}
