"""Lays out each visit's codes as one row of a grid, for attention and scans within a visit."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ehr_jax.batching.code_sets import pad
from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.visits import entry_rows
from ehr_jax.task import Examples


class PaddedCodes(NamedTuple):
    """The entries of one kind's `CodeSets`, as a grid with a row for each visit.

    Attributes:
        entries: Each cell's index in the `CodeSets`. An empty cell points to the last entry, which
            is always padding.
        present: Whether each cell holds a code.
        cells: Each entry's index in the flattened grid; 0 for padding.
    """

    entries: Int[np.ndarray, "visits codes"]
    present: Bool[np.ndarray, "visits codes"]
    cells: Int[np.ndarray, " entries"]


class CodePadding(Part):
    """Adds `PaddedCodes` for each kind of code to a batch."""

    name = "padded_codes"

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        for kind in self.visits.kinds:
            self.widths[f"widest {kind}"] = np.maximum(self.visits.sizes(kind), 1)

    def build(self, rows: UnpaddedBatch, budget: Budget) -> dict[str, PaddedCodes]:
        grids = {}
        for kind, matrix in rows.codes.items():
            width, visit, order = (
                budget[f"widest {kind}"],
                entry_rows(matrix),
                np.arange(matrix.nnz),
            )
            cells = visit * width + order - matrix.indptr[visit]
            entries = np.full((budget["visits"], width), budget[kind], np.int32)
            entries.flat[cells] = order
            grids[kind] = PaddedCodes(
                entries, entries < budget[kind], pad(cells, budget[kind] + 1, 0)
            )
        return grids
