"""Exact softmax attention in blocks of queries, so memory is linear in the number of keys."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ehr_jax.layers import kernels
from ehr_jax.layers.hardware import DATA

QUERY_BLOCK = 256


class Memory(NamedTuple):
    """The rows that queries attend to. They serve as both keys and values, and have no padding.

    Attributes:
        rows: The rows themselves. The gradient flows to these alone.
        values: A copy in the dtype that the matrix products take.
        keys: The transpose of that copy.
    """

    rows: Float[Array, "keys width"]
    values: Float[Array, "keys width"]
    keys: Float[Array, "width keys"]


def prepare(rows: Float[Array, "keys width"], operand_dtype: DTypeLike = jnp.float32) -> Memory:
    """Makes a `Memory` of the rows, which any number of calls to `attend` can share.

    The matrix products take inputs of `operand_dtype`. Sums and the softmax stay float32.
    """
    return Memory(rows, *_with_transpose(jax.lax.stop_gradient(rows), operand_dtype))


def attend(
    queries: Float[Array, "queries width"],
    memory: Memory,
    *,
    kernel: str = "blocked",
    block: int = QUERY_BLOCK,
) -> Float[Array, "queries width"]:
    """Computes softmax(queries · memoryᵀ) · memory, without storing a queries × keys matrix.

    The memory serves as keys and values. That loses no generality for one head: the caller folds
    the key projection and the scale into the queries, and projects the result. A few queries
    then cost no projection of all the keys.

    Args:
        queries: The queries, already scaled. Rows are independent, so padding rows are harmless.
        memory: The result of `prepare`.
        kernel: One of `kernels.KERNELS`.
        block: The most queries whose scores the blocked kernel holds at once.
    """
    local = functools.partial(_on_one_device, kernel, block)
    shards = jax.sharding.get_abstract_mesh().shape.get(DATA, 1)
    if shards == 1:
        return local(queries, memory)
    rows, whole = PartitionSpec(DATA), PartitionSpec()
    by_rows = jax.shard_map(local, in_specs=(rows, whole), out_specs=rows, check_vma=False)
    return by_rows(jnp.pad(queries, ((0, -len(queries) % shards), (0, 0))), memory)[: len(queries)]


def _on_one_device(kernel: str, block: int, queries: Array, memory: Memory) -> Array:
    if kernel != "blocked":
        fused, dtype = {"cudnn": kernels.cudnn, "splash": kernels.splash}[kernel], memory.keys.dtype
        return fused(queries.astype(dtype), memory.rows.astype(dtype)).astype(queries.dtype)
    count, width = queries.shape
    blocks = -(-count // block)
    rows = min(block, 16 * -(-count // (16 * blocks)))
    padded = jnp.pad(queries, ((0, blocks * rows - count), (0, 0)))
    result = _attend(padded.reshape(blocks, rows, width), memory)
    return result.reshape(-1, width)[:count]


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def _with_transpose(matrix: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    # XLA's fast CPU kernels take row-major operands only. The barrier keeps it from folding
    # the transpose into the product, which makes bfloat16 three times slower.
    matrix = matrix.astype(dtype)
    return jax.lax.optimization_barrier((matrix, matrix.mT))


@jax.custom_vjp
def _attend(queries: Float[Array, "blocks rows width"], memory: Memory) -> Array:
    return _forward(queries, memory)[0]


def _forward(queries: Array, memory: Memory) -> tuple[Array, tuple[Array, ...]]:
    _, values, keys = memory
    dtype = keys.dtype

    def one_block(block: Array) -> tuple[Array, Array]:
        scores = _product(block, keys)
        highest = scores.max(axis=1, keepdims=True)
        weights = jnp.exp(scores - highest)
        total = weights.sum(axis=1, keepdims=True)
        return _product(weights.astype(dtype), values) / total, highest + jnp.log(total)

    result, log_total = jax.lax.map(one_block, queries.astype(dtype))
    return result, (queries, values, keys, result, log_total)


def _backward(saved: tuple[Array, ...], d_result: Array) -> tuple[Array, Memory]:
    queries, values, keys, result, log_total = saved
    dtype = keys.dtype
    # The softmax's Jacobian needs Σ_j weight_j · d_weight_j, which equals result · d_result.
    expected = (result * d_result).sum(axis=-1, keepdims=True)

    def one_block(d_keys: Array, block: tuple) -> tuple[Array, Array]:
        (query, query_t), (d_out, d_out_t), log_sum, mean = block
        weights = jnp.exp(_product(query, keys) - log_sum)
        d_scores = (weights * (_product(d_out, keys) - mean)).astype(dtype)
        d_keys += _product(query_t, d_scores) + _product(d_out_t, weights.astype(dtype))
        return d_keys, _product(d_scores, values)

    blocks = _with_transpose(queries, dtype), _with_transpose(d_result, dtype), log_total, expected
    d_keys, d_queries = jax.lax.scan(one_block, jnp.zeros(keys.shape, jnp.float32), blocks)
    return d_queries, Memory(d_keys.T, jnp.zeros_like(values), jnp.zeros_like(keys))


_attend.defvjp(_forward, _backward)
