"""One step of a GRU. The reset gate applies after the state's projection, as in PyTorch."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float


class GRUStep(NamedTuple):
    """A GRU's new state, and the intermediate values that its gradient needs.

    Attributes:
        state: The new state.
        gates: The reset gate, followed by the update gate.
        hidden_term: The old state's term in the candidate, before the reset gate scales it.
        candidate: The candidate state.
    """

    state: Float[Array, "*rows width"]
    gates: Float[Array, "*rows 2*width"]
    hidden_term: Float[Array, "*rows width"]
    candidate: Float[Array, "*rows width"]


def gru_step(
    state: Float[Array, "*rows width"],
    from_input: Float[Array, "*rows 3*width"],
    from_state: Float[Array, "*rows 3*width"],
    hidden_bias: Float[Array, "*#rows width"] | float = 0.0,
) -> GRUStep:
    """Takes one GRU step, given linear projections of the input and of the state.

    Each projection holds the terms of the reset gate, the update gate and the candidate, in that
    order. `hidden_bias` is added to the state's term of the candidate.
    """
    width = state.shape[-1]
    gates = nn.sigmoid(from_input[..., :-width] + from_state[..., :-width])
    reset, update = gates[..., :width], gates[..., width:]
    hidden_term = from_state[..., -width:] + hidden_bias
    candidate = jnp.tanh(from_input[..., -width:] + reset * hidden_term)
    return GRUStep(candidate + update * (state - candidate), gates, hidden_term, candidate)


class GRUCell(nn.Module):
    """A GRU cell that takes two matrix products, where Flax's takes six.

    Use it when each input depends on the previous state. Otherwise `LaneGRU` is quicker.
    """

    @nn.compact
    def __call__(
        self, state: Float[Array, "*rows width"], inputs: Float[Array, "*rows inputs"]
    ) -> Float[Array, "*rows width"]:
        from_input = nn.Dense(3 * state.shape[-1], name="input")(inputs)
        from_state = nn.Dense(3 * state.shape[-1], name="state")(state)
        return gru_step(state, from_input, from_state).state
