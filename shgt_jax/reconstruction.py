"""The hypergraph reconstruction loss (equations 8 and 9)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ehr_jax.batching.code_sets import CodeSets


def sample_negatives(
    members: CodeSets, visits: int, codes: int, *, key: PRNGKeyArray
) -> tuple[Int[Array, " entries"], Bool[Array, " entries"]]:
    """Draws a negative for each code of each visit, uniformly from the codes that the visit lacks.

    Returns the drawn codes, and whether each is valid. A draw is not valid for padding, or for a
    visit that has every code.
    """
    sizes = jnp.bincount(members.visits, length=visits + 1)
    starts = (jnp.cumsum(sizes) - sizes)[members.visits]
    absent = codes - sizes[members.visits]
    rank = jax.random.randint(key, members.codes.shape, 0, jnp.maximum(absent, 1))
    # The absent code of a given rank lies past every member with at most that many absent codes
    # below it. Offsetting by visit lets one sorted search serve all visits.
    absent_below = members.codes - (jnp.arange(len(starts)) - starts)
    real, offset = members.visits < visits, members.visits * codes
    ordered = offset + jnp.where(real, absent_below, 0)
    passed = jnp.searchsorted(ordered, offset + rank, side="right") - starts
    return rank + passed, (absent > 0) & real


def reconstruction_loss(
    encoded: Float[Array, "sampled width"],
    sampled: Int[Array, " sampled"],
    codes: int,
    visits: Float[Array, "visits width"],
    members: CodeSets,
    *,
    key: PRNGKeyArray,
) -> Float[Array, ""]:
    """Estimates the mean cross-entropy of the visits' own codes and as many fresh negatives.

    Only pairs of a visit and a sampled code are scored, and their sum is scaled up to all codes.

    Args:
        encoded: The last layer's vectors of the sampled codes.
        sampled: The indices of those codes, with no repeats.
        codes: The number of codes in the hypergraph.
        visits: The last layer's vectors of the batch's visits.
        members: The codes of those visits.
        key: The random key for the negatives.
    """
    negatives, drawn = sample_negatives(members, len(visits), codes, key=key)
    real = members.visits < len(visits)
    column = jnp.full(codes, -1).at[sampled].set(jnp.arange(len(sampled)))
    # One product and two gathers of numbers cost less than gathering two vectors per pair.
    logits = visits @ encoded.T

    def total(paired: Array | np.ndarray, counted: Array | np.ndarray, sign: int) -> Array:
        losses = jax.nn.softplus(sign * logits[members.visits, column[paired]])
        return jnp.where(counted & (column[paired] >= 0), losses, 0.0).sum()

    pairs = real.sum(dtype=logits.dtype) + drawn.sum(dtype=logits.dtype)
    sums = total(members.codes, real, -1) + total(negatives, drawn, 1)
    return sums * (codes / len(sampled)) / jnp.maximum(pairs, 1)
