"""Sequences of visits, laid out for a scan."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.visits import ranges
from ehr_jax.task import Examples

_SHORT_HISTORY = 16


class Lanes(NamedTuple):
    """Sequences laid end to end in parallel lanes, so that a scan spends little on padding.

    Attributes:
        items: The row that each slot reads; 0 for padding.
        sequences: The sequence in each slot; for padding, the `fill` given to `lay_lanes`.
        places: How many slots of the same sequence came before.
    """

    items: Int[np.ndarray, "steps lanes"]
    sequences: Int[np.ndarray, "steps lanes"]
    places: Int[np.ndarray, "steps lanes"]


class Histories(NamedTuple):
    """One sequence per patient, oldest visit first, and where each visit lies in it, flattened."""

    lanes: Lanes
    slots: Int[np.ndarray, " visits"]


class Forward(Part):
    name, short = "forward", _SHORT_HISTORY

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Histories:
        count, starts = budget["visits"], np.flatnonzero(rows.positions == 0)
        lengths = np.diff(starts, append=len(rows.visits))
        lanes = lay_lanes(
            starts, lengths, stride=1, steps=budget["longest"], slots=count, fill=count
        )
        filled = np.flatnonzero(lanes.sequences < count)
        slots = np.zeros(count, np.int32)
        slots[lanes.items.ravel()[filled]] = filled
        return Histories(lanes, slots)


class Backward(Part):
    """One sequence per example, from its newest visit back to the patient's first."""

    name, short = "backward", _SHORT_HISTORY

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self.needs["prefixes"] = np.where(examples.of_row >= 0, examples.inputs.position + 1, 0)

    def build(self, rows: UnpaddedBatch, budget: Budget) -> Lanes:
        return lay_lanes(
            rows.newest,
            rows.positions[rows.newest] + 1,
            stride=-1,
            steps=budget["longest"],
            slots=budget["prefixes"],
            fill=max(budget["examples"], 1),
        )


def lay_lanes(
    starts: Int[np.ndarray, " sequences"],
    lengths: Int[np.ndarray, " sequences"],
    *,
    stride: int,
    steps: int,
    slots: int,
    fill: int,
) -> Lanes:
    """Packs sequence i, which reads rows `starts[i] + stride * (0..lengths[i] - 1)`.

    There are lanes for `slots` slots, or a multiple of that in the rare batch that needs it.
    """
    lane, offset = _first_fit_decreasing(lengths, steps)
    lanes = -(-slots // steps) + 2  # Packing leaves gaps.
    lanes *= int(lane.max(initial=0)) // lanes + 1
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    place = ranges(np.zeros_like(lengths), lengths)
    grid = np.zeros((3, steps, lanes), np.int32)
    grid[1] = fill
    where = offset[sequence] + place, lane[sequence]
    grid[:, *where] = starts[sequence] + stride * place, sequence, place
    return Lanes(*grid)


def _first_fit_decreasing(lengths: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    lane, offset = np.zeros_like(lengths), np.zeros_like(lengths)
    used = np.zeros_like(lengths)
    for length in np.unique(lengths[lengths > 0])[::-1]:
        sequences = np.flatnonzero(lengths == length)
        room = (steps - used) // length
        taken = np.diff(np.minimum(room.cumsum(), len(sequences)), prepend=0)
        lane[sequences] = np.repeat(np.arange(len(used)), taken)
        offset[sequences] = used[lane[sequences]] + length * ranges(np.zeros_like(taken), taken)
        used += taken * length
    return lane, offset
