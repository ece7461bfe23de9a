"""Embeds the codes in `CodeSets`, and reduces each visit's codes to one vector."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ehr_jax.batching.code_sets import CodeSets
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.graph import segment_softmax
from ehr_jax.layers.sparse import take_rows

Entries = Float[Array, "entries width"]
PerVisit = Float[Array, "visits width"]


class CodeEmbedding(nn.Module):
    """Looks up a learned vector for each entry of a `CodeSets`.

    Attributes:
        codes: The size of the vocabulary.
        width: The width of a vector.
        std: The standard deviation of the initial vectors.
        dropout: The dropout rate on the vectors that are looked up.
    """

    codes: int
    width: int
    std: float
    dropout: float = 0.0

    @nn.compact
    def __call__(self, sets: CodeSets) -> Entries:
        table = self.param("table", nn.initializers.normal(self.std), (self.codes, self.width))
        return drop(self, take_rows(table, sets.codes), self.dropout)


def emphasize(entries: Entries, prominence: Float[Array | np.ndarray, " entries"]) -> Entries:
    """Adds a linear map of each entry, scaled by its prominence. Call it in a compact module.

    The map starts at zero, and stays there if no code in training stands out.
    """
    shift = nn.Dense(entries.shape[1], use_bias=False, kernel_init=nn.initializers.zeros)
    return entries + prominence[:, None] * shift(entries)


def set_sum(
    entries: Float[Array, "entries *row"], sets: CodeSets, visits: int
) -> Float[Array, "visits *row"]:
    """Sums the vectors of each visit's entries. Padding entries are left out."""
    return jax.ops.segment_sum(entries, sets.visits, visits, indices_are_sorted=True)


def set_mean(entries: Entries, sets: CodeSets, visits: int) -> PerVisit:
    """Averages the vectors of each visit's entries. A visit with none gets zeros."""
    sizes = set_sum(jnp.ones_like(entries[:, :1]), sets, visits)
    return set_sum(entries, sets, visits) / jnp.maximum(sizes, 1)


def pool_sets(
    entries: Entries, salience: Float[Array, " entries"], sets: CodeSets, visits: int
) -> PerVisit:
    """Pools each visit's entries, weighted by a softmax of their `salience` logits."""
    return set_sum(segment_softmax(salience, sets.visits, visits)[:, None] * entries, sets, visits)


def multi_hot(sets: CodeSets, visits: int, codes: int) -> Float[Array, "visits codes"]:
    """Returns a visits × codes matrix that is 1 where a visit has a code, and 0 elsewhere."""
    return jnp.zeros((visits, codes)).at[sets.visits, sets.codes].set(1.0, mode="drop")
