"""Lays out streaks, the runs of consecutive visits that have one diagnosis, for Chet's scan."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from ehr_jax.batching.code_sets import pad
from ehr_jax.batching.lanes import Forward, lay_lanes
from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.visits import entry_rows
from ehr_jax.task import Examples


class Transitions(NamedTuple):
    """Which of a batch's diagnoses persist and which emerge, with the streaks packed into lanes.

    A diagnosis is persistent if its visit is a patient's first, or if the visit before has it too.
    Any other is emerging. Each streak of persistent entries is a sequence in a lane.

    Attributes:
        entries: The entry of the diagnoses' `CodeSets` that each slot reads.
        starts: Whether a streak starts at each slot.
        origins: The same code's entry in the visit before, or else the last, which is padding.
        slots: Each persistent entry's index in the flattened lanes.
        emerging: Whether each entry is emerging.
    """

    entries: Int[np.ndarray, "steps lanes"]
    starts: Bool[np.ndarray, "steps lanes"]
    origins: Int[np.ndarray, "steps lanes"]
    slots: Int[np.ndarray, " entries"]
    emerging: Bool[np.ndarray, " entries"]


def _previous_entries(
    matrix: sparse.csr_array, positions: Int[np.ndarray, " visits"]
) -> tuple[Int[np.ndarray, " entries"], Bool[np.ndarray, " entries"]]:
    """Returns the same code's entry in the previous visit or -1, and whether each persists."""
    visit, codes = entry_rows(matrix), matrix.shape[1]
    keys, first = visit.astype(np.int64) * codes + matrix.indices, positions[visit] == 0
    found = keys.searchsorted(keys - codes)
    previous = np.where((keys[found] == keys - codes) & ~first, found, -1)
    return previous, first | (previous >= 0)


class Streaks(Part):
    """Adds `Transitions` to a batch."""

    name, short = "streaks", Forward.short

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        matrix = self.visits.codes["diagnosis"]
        persistent = _previous_entries(matrix, self.visits.position)[1]
        self.needs["persistent"] = np.bincount(
            entry_rows(matrix)[persistent], minlength=len(self.visits)
        )
        self.room["persistent"] = 24

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Transitions:
        matrix, size = rows.codes["diagnosis"], budget["diagnosis"] + 1
        previous, persistent = _previous_entries(matrix, rows.positions)
        order = matrix.indices.argsort(kind="stable")
        order = order[persistent[order]]
        starts = np.flatnonzero((previous[order] < 0) | ~persistent[previous[order]])
        lanes = lay_lanes(
            starts,
            np.diff(starts, append=len(order)),
            stride=1,
            steps=budget["longest"],
            slots=budget["persistent"],
            fill=size,
        )
        entries, filled = pad(order, size, 0)[lanes.items], np.flatnonzero(lanes.sequences < size)
        slots = np.zeros(size, np.int32)
        slots[entries.ravel()[filled]] = filled
        origins = pad(previous, size, -1)[entries] % size
        return Transitions(
            entries, lanes.places == 0, origins, slots, pad(~persistent, size, 0) > 0
        )
