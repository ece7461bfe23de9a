"""Packs sequences of visits side by side, so that one scan runs a recurrent layer over them all.

A scan reads a grid of steps × lanes, one step at a time. A lane is a column of the grid, and a slot
is a cell. With a lane for each sequence, most slots would be padding, so short sequences share a
lane, and the layer restarts where each begins. Sequences a, b and c, of lengths 4, 2 and 1, need
two lanes:

            lane 0  lane 1
    step 0    a0      b0
    step 1    a1      b1
    step 2    a2      c0
    step 3    a3   (padding)
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.visits import ranges
from ehr_jax.task import Examples

_SHORT_HISTORY = 16


class Lanes(NamedTuple):
    """A grid of slots in which sequences lie end to end.

    Attributes:
        items: The input row that each slot reads; 0 for padding.
        sequences: The sequence that each slot belongs to; for padding, the `fill` of `lay_lanes`.
        places: Each slot's position in its sequence, so 0 marks a start.
    """

    items: Int[np.ndarray, "steps lanes"]
    sequences: Int[np.ndarray, "steps lanes"]
    places: Int[np.ndarray, "steps lanes"]


class Histories(NamedTuple):
    """Each patient's visits as one sequence, oldest first.

    Attributes:
        lanes: The grid. Its items are the batch's visits.
        slots: Each visit's index in the flattened grid.
    """

    lanes: Lanes
    slots: Int[np.ndarray, " visits"]


class Forward(Part):
    """Adds `Histories` to a batch, for layers that read each history from its oldest visit on."""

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
    """Adds `Lanes` with a sequence for each example, from its newest visit back to the first."""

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
    """Packs sequences into lanes, longest first.

    Args:
        starts: The first input row of each sequence.
        lengths: The length of each sequence, which is at most `steps`.
        stride: 1 for sequences that read rows forwards, and -1 for backwards.
        steps: The length of a lane.
        slots: The total length to make lanes for. The rare batch that does not fit them gets a
            multiple of that many lanes.
        fill: The sequence number that marks padding.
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
    """Bin packing into lanes of `steps` slots. Returns each sequence's lane and first step."""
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
