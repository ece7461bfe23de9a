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

# The slots per visit that standard shapes have for a kind's codes. Batches are correct with any
# value: too few make batches hold fewer visits, and too many add padding.
_DEFAULT_ROOM = 24
_ROOM = {"procedure": 8}


class VisitBatch(NamedTuple):
    """The padded histories of some patients, and the examples to predict from them.

    Visits are numbered patient by patient, oldest first. An example may see its newest visit and
    the same patient's earlier ones.

    Attributes:
        codes: The visits' codes, for each kind that has a vocabulary.
        positions: How many visits of the same patient came before each visit; 0 for padding.
        newest: Each example's newest visit. Padding points to the last visit slot.
        parts: What each `Part` built, by the part's name.
    """

    codes: dict[str, CodeSets]
    positions: Int[np.ndarray, " visits"]
    newest: Int[np.ndarray, " examples"]
    parts: dict[str, PyTree]

    @property
    def visits(self) -> int:
        """The number of visit slots, padding included."""
        return len(self.positions)

    @property
    def ago(self) -> Int[Array, "examples visits"]:
        """How many visits before each example's newest each visit is, or -1 if it is hidden."""
        return self.ago_from(self.newest)

    @property
    def seen(self) -> Bool[Array, "examples visits"]:
        """Whether each example may see each visit."""
        return self.ago >= 0

    def ago_from(self, rows: Int[Array | np.ndarray, " rows"]) -> Int[Array, "rows visits"]:
        """Like `ago`, but counted back from the given visits, not from the examples' newest."""
        ago = rows[:, None] - jnp.arange(self.visits)[None, :]
        return jnp.where((ago >= 0) & (ago <= jnp.asarray(self.positions)[rows, None]), ago, -1)


class UnpaddedBatch(NamedTuple):
    """A batch before padding, from which each `Part` builds its arrays.

    Attributes:
        visits: The row of each of the batch's visits in `Examples.inputs`.
        positions: How many visits of the same patient came before each visit.
        newest: Each example's newest visit, as an index into `visits`.
        codes: For each kind, a matrix of the batch's visits × codes.
    """

    visits: Int[np.ndarray, " visits"]
    positions: Int[np.ndarray, " visits"]
    newest: Int[np.ndarray, " examples"]
    codes: dict[str, sparse.csr_array]


class Part:
    """The base class for further arrays that a model wants in its `VisitBatch`.

    A subclass sets `name` and defines `build`. If its arrays have a padded axis of their own, its
    constructor also says how many slots each visit needs along it.

    Attributes:
        name: The key of its arrays in `VisitBatch.parts`.
        short: Histories of up to this many visits are batched apart from longer ones. It is 0 if a
            long history does not enlarge the part's arrays.
        visits: The visits of all the examples.
        needs: For each new axis, the slots that each visit takes.
        widths: Like `needs`, for axes whose size is the greatest need in a batch, not the sum.
        room: For each new axis, the slots per visit in `Packer.standard_plan`.
    """

    name: ClassVar[str]
    short: ClassVar[int] = 0

    def __init__(self, examples: Examples) -> None:
        self.visits = examples.inputs
        self.needs: dict[str, Int[np.ndarray, " visits"]] = {}
        self.widths: dict[str, Int[np.ndarray, " visits"]] = {}
        self.room: dict[str, int] = {}

    def build(self, rows: UnpaddedBatch, budget: Budget) -> PyTree:
        """Returns the part's arrays for one batch, padded to the sizes that the budget gives."""
        raise NotImplementedError


class VisitBatcher:
    """Makes `VisitBatch`es from examples, with the arrays of the given parts.

    Attributes:
        packer: Plans which patients go in each batch, and with what budget.
    """

    def __init__(
        self, examples: Examples, batch_size: int, parts: Sequence[type[Part]] = ()
    ) -> None:
        visits = self._visits = examples.inputs
        self._first, self._position, self._example = visits.first, visits.position, examples.of_row
        self._parts = [part(examples) for part in parts]
        needs = {kind: visits.sizes(kind) for kind in visits.kinds}
        needs |= {"visits": np.ones(len(visits), int), "examples": self._example >= 0}
        widths: dict[str, np.ndarray] = {}
        room = {kind: _ROOM.get(kind, _DEFAULT_ROOM) for kind in visits.kinds}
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
        """Returns these patients' batch, and the example in each slot of it; -1 for padding."""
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
    """Returns a `ModelSpec.batcher` whose batches also hold these parts."""
    return functools.partial(VisitBatcher, parts=parts)
