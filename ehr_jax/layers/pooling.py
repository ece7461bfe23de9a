"""Pools many rows into one, by a weighted mean or by attention under a mask."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped


def masked_softmax(
    logits: Float[Array, "*#shape"], mask: Bool[Array | np.ndarray, "*#shape"]
) -> Float[Array, "*shape"]:
    """Takes a softmax over the last axis where `mask` is true. A fully masked row gives zeros."""
    return jnp.where(mask, nn.softmax(jnp.where(mask, logits, jnp.finfo(logits.dtype).min)), 0.0)


def history_mean(
    rows: Float[Array, "visits width"], weights: Shaped[Array, "examples visits"]
) -> Float[Array, "examples width"]:
    """Returns each example's weighted mean of the visits' rows. The weights may be a mask."""
    weights = weights.astype(rows.dtype)
    return weights @ rows / jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-6)


class Salience(nn.Module):
    """Gives each row x an attention logit: uᵀ W x, or uᵀ tanh(W x + b) if `nonlinear`."""

    width: int
    nonlinear: bool = False

    @nn.compact
    def __call__(self, rows: Float[Array, "*rows inputs"]) -> Float[Array, "*rows"]:
        glorot = nn.initializers.glorot_uniform()
        hidden = nn.Dense(self.width, use_bias=self.nonlinear, kernel_init=glorot)(rows)
        hidden = jnp.tanh(hidden) if self.nonlinear else hidden
        return nn.Dense(1, use_bias=False, kernel_init=glorot)(hidden)[..., 0]


def pool_history(
    rows: Float[Array, "visits width"],
    salience: Float[Array, " visits"],
    seen: Bool[Array, "examples visits"],
) -> Float[Array, "examples width"]:
    """Pools the visits that each example sees, weighted by a softmax of their `salience` logits."""
    return masked_softmax(salience[None, :], seen) @ rows
