"""The codes of a batch's visits, as a padded list."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped
from scipy import sparse

from ehr_jax.cohort.visits import entry_rows


def pad(values: np.ndarray, size: int, fill: float) -> Shaped[np.ndarray, "size *row"]:
    """Extends the first axis to `size` with `fill`. The result is float32 for floats, or int32."""
    dtype = np.float32 if values.dtype.kind == "f" else np.int32
    padded = np.full((size, *values.shape[1:]), fill, dtype)
    padded[: len(values)] = values
    return padded


class CodeSets(NamedTuple):
    """The codes of one kind in a batch, as a flat list of entries that is sorted by visit.

    An entry is one code of one visit. Padding has code 0 and a visit one past the batch's last,
    which segment sums drop.

    Attributes:
        codes: Each entry's index in the kind's vocabulary.
        visits: Each entry's visit in the batch.
    """

    codes: Int[np.ndarray, " entries"]
    visits: Int[np.ndarray, " entries"]


def code_sets(matrix: sparse.csr_array, *, entries: int, visits: int) -> CodeSets:
    """Converts a visits × codes matrix to `CodeSets`, padded to `entries` and `visits` slots."""
    return CodeSets(pad(matrix.indices, entries, 0), pad(entry_rows(matrix), entries, visits))
