"""Products with a fixed 0/1 sparse matrix, in time and memory linear in its entries."""

from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from scipy import sparse

from ehr_jax.cohort.visits import ranges

# XLA fuses this many gathers and adds into one pass; a scatter per entry is 7x slower on a CPU.
_CHUNK = 8


class ChunkedRows(TypedDict):
    """A sparse 0/1 matrix, whose rows' column indices are cut into chunks of equal length.

    Attributes:
        columns: The column indices in each chunk. Padding points one past the last column.
        rows: The row that each chunk belongs to.
        sizes: The number of entries in each row.
    """

    columns: Int[Array, "chunk chunks"]
    rows: Int[Array, " chunks"]
    sizes: Float[Array, "rows 1"]


def take_rows(
    table: Shaped[Array | np.ndarray, "rows *row"], rows: Int[Array | np.ndarray, "*shape"]
) -> Array:
    """Returns `table[rows]` without bounds checks, which slow a fused loop.

    The rows must be in range, and not negative.
    """
    return jnp.asarray(table).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def chunk_rows(matrix: sparse.csr_array) -> dict[str, np.ndarray]:
    """Converts a SciPy matrix to the arrays of `ChunkedRows`. Every stored entry counts as 1."""
    sizes = np.diff(matrix.indptr)
    chunks = -(-sizes // _CHUNK)
    chunks[0] += not chunks.any()  # A checkpoint cannot hold an empty array.
    columns = np.full(chunks.sum() * _CHUNK, matrix.shape[1], np.int32)
    columns[ranges((chunks.cumsum() - chunks) * _CHUNK, sizes)] = matrix.indices
    return {
        "columns": columns.reshape(-1, _CHUNK).T.copy(),
        "rows": np.repeat(np.arange(len(sizes), dtype=np.int32), chunks),
        "sizes": sizes.astype(np.float32)[:, None],
    }


@jax.custom_vjp
def sparse_product(
    matrix: ChunkedRows, transpose: ChunkedRows, table: Float[Array, "columns width"]
) -> Float[Array, "rows width"]:
    """Computes `matrix @ table`. Given the matrix's transpose, the gradient is a gather too."""
    padded = jnp.pad(table, ((0, 1), (0, 0)))
    sums = sum(take_rows(padded, columns) for columns in matrix["columns"])
    return jax.ops.segment_sum(sums, matrix["rows"], len(matrix["sizes"]), indices_are_sorted=True)


sparse_product.defvjp(
    lambda matrix, transpose, table: (
        sparse_product(matrix, transpose, table),
        (transpose, matrix),
    ),
    lambda saved, gradient: (None, None, sparse_product(*saved, gradient)),
)
