"""The batch that most models read: whole histories, and any further parts that a model asks for."""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree
from scipy import sparse

from ehr_jax.batching.code_sets import CodeSets, code_sets, pad
from ehr_jax.batching.packer import Budget, Packer, PatientIndices
from ehr_jax.cohort.visits import ranges
from ehr_jax.task import Examples

_ROOM = {"diagnosis": 24, "procedure": 8, "medication": 24}


class VisitBatch(NamedTuple):
    """Visits are numbered patient by patient, oldest first.

    Attributes:
        codes: For each kind that has a vocabulary.
        positions: How many visits of the same patient came before; 0 for padding.
        newest: Each example's newest visit; the last slot's for padding.
        parts: What each `Part` built, by its name.
    """

    codes: dict[str, CodeSets]
    positions: Int[np.ndarray, " visits"]
    newest: Int[np.ndarray, " examples"]
    parts: dict[str, PyTree]

    @property
    def visits(self) -> int:
        return len(self.positions)

    @property
    def ago(self) -> Int[Array, "examples visits"]:
        """How many visits before an example's newest each visit is; -1 where it may not be seen."""
        return self.ago_from(self.newest)

    @property
    def seen(self) -> Bool[Array, "examples visits"]:
        return self.ago >= 0

    def ago_from(self, rows: Int[Array | np.ndarray, " rows"]) -> Int[Array, "rows visits"]:
        ago = rows[:, None] - jnp.arange(self.visits)[None, :]
        return jnp.where((ago >= 0) & (ago <= jnp.asarray(self.positions)[rows, None]), ago, -1)


class UnpaddedBatch(NamedTuple):
    """A batch before padding.

    Attributes:
        visits: Its rows in the examples' inputs.
        newest: The places among them of the examples' newest visits.
    """

    visits: Int[np.ndarray, " visits"]
    positions: Int[np.ndarray, " visits"]
    newest: Int[np.ndarray, " examples"]
    codes: dict[str, sparse.csr_array]


class Part:
    """More arrays for a `VisitBatch`.

    Attributes:
        short: Histories up to this long get batches of their own; 0 if length costs nothing.
        needs: The slots that each visit takes along each new axis.
        widths: Likewise, for axes that hold the greatest need, not the sum.
        room: See `Packer`.
    """

    name: ClassVar[str]
    short: ClassVar[int] = 0

    def __init__(self, examples: Examples) -> None:
        self.visits = examples.inputs
        self.needs: dict[str, Int[np.ndarray, " visits"]] = {}
        self.widths: dict[str, Int[np.ndarray, " visits"]] = {}
        self.room: dict[str, int] = {}

    def build(self, rows: UnpaddedBatch, budget: Budget) -> PyTree:
        raise NotImplementedError


class VisitBatcher:
    def __init__(
        self, examples: Examples, batch_size: int, parts: Sequence[type[Part]] = ()
    ) -> None:
        visits = self._visits = examples.inputs
        self._first, self._position, self._example = visits.first, visits.position, examples.of_row
        self._parts = [part(examples) for part in parts]
        needs = {kind: visits.sizes(kind) for kind in visits.kinds}
        needs |= {"visits": np.ones(len(visits), int), "examples": self._example >= 0}
        widths: dict[str, np.ndarray] = {}
        room = dict(_ROOM)
        for part in self._parts:
            needs, widths, room = needs | part.needs, widths | part.widths, room | part.room
        self.packer = Packer(
            {axis: visits.patient_sums(sizes) for axis, sizes in needs.items()},
            batch_size,
            short=max((part.short for part in parts), default=0) or max(batch_size // 2, 1),
            room=room,
            widths={axis: np.maximum.reduceat(w, self._first) for axis, w in widths.items()},
        )

    def batch(
        self, patients: PatientIndices, budget: Budget
    ) -> tuple[VisitBatch, Int[np.ndarray, " examples"]]:
        chosen = ranges(self._first[patients], self._visits.lengths[patients])
        matrices = {kind: self._visits.codes[kind][chosen] for kind in self._visits.kinds}
        newest = np.flatnonzero(self._example[chosen] >= 0)
        rows = UnpaddedBatch(chosen, self._position[chosen], newest, matrices)
        visits, slots = budget["visits"], max(budget["examples"], 1)
        batch = VisitBatch(
            codes={
                kind: code_sets(matrix, entries=budget[kind] + 1, visits=visits)
                for kind, matrix in matrices.items()
            },
            positions=pad(rows.positions, visits, 0),
            newest=pad(newest, slots, visits - 1),
            parts={part.name: part.build(rows, budget) for part in self._parts},
        )
        return batch, pad(self._example[chosen[newest]], slots, -1)


def batcher_with(*parts: type[Part]) -> Callable[[Examples, int], VisitBatcher]:
    return functools.partial(VisitBatcher, parts=parts)
