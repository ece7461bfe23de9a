"""Dropout whose mask is a hash of each element's index, which XLA fuses into nearby arithmetic.

Drawing the mask with `jax.random` takes a large part of a CPU step, and of compiling it.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

# MurmurHash3's finaliser, as shifts and the multipliers that follow them.
_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35)
_LEVELS = 2**24


def dropout(
    values: Float[Array, "*shape"], rate: float | Float[Array, ""], *, key: PRNGKeyArray
) -> Float[Array, "*shape"]:
    """Zeroes each element with probability `rate`, and scales up the others to keep the mean."""
    if not isinstance(rate, jax.Array) and rate == 0:
        return values
    draws = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
    for word in jax.random.key_data(key)[:2]:
        draws += word
        for shift, multiplier in _ROUNDS:
            draws = (draws ^ (draws >> shift)) * np.uint32(multiplier)
    kept = (draws >> 8).astype(jnp.int32) >= jnp.asarray(rate * _LEVELS).astype(jnp.int32)
    return jnp.where(kept, values / (1 - rate), 0.0)


def drop(
    module: nn.Module, values: Float[Array, "*shape"], rate: float | Float[Array, ""]
) -> Float[Array, "*shape"]:
    """Applies dropout if the module is training, which is when it has the random stream `noise`.

    >>> class Noisy(nn.Module):
    ...     def __call__(self, values):
    ...         return drop(self, values, 0.5)
    >>> Noisy().apply({}, jnp.ones(4)).tolist()
    [1.0, 1.0, 1.0, 1.0]
    >>> dropped = Noisy().apply({}, jnp.ones(100), rngs={"noise": jax.random.key(0)})
    >>> sorted(set(dropped.tolist()))
    [0.0, 2.0]
    """
    if not module.has_rng("noise"):
        return values
    return dropout(values, rate, key=module.make_rng("noise"))
