"""GRUs over sequences that are packed into lanes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.gru_cell import GRUStep, gru_step
from ehr_jax.layers.sparse import take_rows

States = Float[Array, "steps streams lanes width"]


class LaneGRU(nn.Module):
    """Runs several independent GRUs over the same lanes, in one scan.

    Each GRU is a stream with inputs and parameters of its own, usually for one kind of code.
    """

    width: int

    @nn.compact
    def __call__(
        self,
        rows: Float[Array, "streams rows inputs"],
        items: Int[Array | np.ndarray, "steps lanes"],
        restarts: Bool[Array | np.ndarray, "steps #streams lanes"],
    ) -> States:
        """Returns the state after each slot.

        Args:
            rows: Each stream's input vectors.
            items: The row that each slot reads.
            restarts: Whether the state is reset to zero before each slot. Every lane must restart
                at its first step.
        """
        streams, _, inputs = rows.shape
        bound = self.width**-0.5

        def parameter(name: str, *shape: int) -> Array:
            def uniform(key: Array) -> Array:
                return jax.random.uniform(key, (streams, *shape), minval=-bound, maxval=bound)

            return self.param(name, uniform)

        gates = 3 * self.width
        # Rows are projected once, however many sequences read them.
        projected = rows @ parameter("input_kernel", inputs, gates) + parameter("bias", 1, gates)
        return _recur(
            parameter("hidden_kernel", self.width, gates),
            parameter("hidden_bias", 1, self.width),
            projected,
            jnp.asarray(items),
            jnp.where(restarts, 0.0, 1.0).astype(rows.dtype)[..., None],
        )


class HistoryGRU(nn.Module):
    """Runs a GRU for each stream along every history, and returns the states after each visit.

    It needs the batch's `Forward` part.
    """

    width: int

    @nn.compact
    def __call__(
        self, rows: Float[Array, "streams visits inputs"], batch: VisitBatch
    ) -> Float[Array, "visits streams width"]:
        lanes = batch.parts["forward"].lanes
        states = LaneGRU(self.width, name="gru")(rows, lanes.items, lanes.places[:, None] == 0)
        return by_visit(states.swapaxes(1, 2), batch)


def by_visit(
    slots: Float[Array, "steps lanes *row"], batch: VisitBatch
) -> Float[Array, "visits *row"]:
    """Reorders values from the slots of the batch's `Forward` lanes to one row for each visit."""
    return take_rows(slots.reshape(-1, *slots.shape[2:]), batch.parts["forward"].slots)


def read_slots(
    rows: Float[Array, "streams rows width"], items: Int[Array | np.ndarray, "*steps lanes"]
) -> Float[Array, "*steps streams lanes width"]:
    """Gathers, for every stream, the row that each slot reads."""
    return take_rows(rows.reshape(-1, rows.shape[2]), _flat_rows(rows, items))


def _flat_rows(rows: Array, items: Array | np.ndarray) -> Int[Array, "*steps streams lanes"]:
    streams, count, _ = rows.shape
    starts = jnp.arange(streams).reshape(*(1,) * (items.ndim - 1), streams, 1) * count
    return starts + items[..., None, :]


@jax.custom_vjp
def _recur(kernel: Array, bias: Array, projected: Array, items: Array, kept: Array) -> States:
    """The GRUs' scan. Its custom gradient stores and copies far less than autodiff's.

    `kept` is 0 where a sequence starts, and 1 where the state carries over.
    """
    return _forward(kernel, bias, projected, items, kept)[0]


def _forward(
    kernel: Array, bias: Array, projected: Array, items: Array, kept: Array
) -> tuple[States, tuple]:
    streams, width, _ = kernel.shape

    def step(state: Array, slot: tuple[Array, Array]) -> tuple[Array, GRUStep]:
        item, keep = slot
        state *= keep
        taken = gru_step(state, read_slots(projected, item), state @ kernel, bias)
        return taken.state, taken

    start = jnp.zeros((streams, items.shape[1], width), kernel.dtype)
    steps = jax.lax.scan(step, start, (items, kept))[1]
    return steps.state, (kernel, projected, items, kept, steps)


def _backward(saved: tuple, d_states: States) -> tuple:
    kernel, projected, items, kept, steps = saved
    width = kernel.shape[1]
    transposed = jax.lax.optimization_barrier(kernel.mT)  # Once, not in every step.

    def step(totals: tuple, slot: tuple) -> tuple[tuple, None]:
        d_state, d_kernel, d_bias, d_rows = totals
        index, d_output, (gates, hidden_term, candidate), item, keep = slot
        before = steps.state[index - 1] * keep  # Every lane restarts at index 0.
        reset, update = gates[..., :width], gates[..., width:]
        d_state += d_output
        # Each of these is with respect to the input of its sigmoid or tanh.
        d_candidate = d_state * (1 - update) * (1 - candidate**2)
        d_reset = d_candidate * hidden_term * reset * (1 - reset)
        d_update = d_state * (before - candidate) * update * (1 - update)
        d_from_state = jnp.concatenate([d_reset, d_update, d_candidate * reset], axis=-1)
        d_from_input = jnp.concatenate([d_reset, d_update, d_candidate], axis=-1)
        return (
            (d_state * update + d_from_state @ transposed) * keep,
            d_kernel + before.mT @ d_from_state,
            d_bias + d_candidate * reset,
            d_rows.at[_flat_rows(projected, item)].add(d_from_input, mode="promise_in_bounds"),
        ), None

    like = d_states[0], kernel, d_states[0], projected.reshape(-1, 3 * width)
    slots = jnp.arange(len(items)), d_states, steps[1:], items, kept
    totals, _ = jax.lax.scan(step, tuple(map(jnp.zeros_like, like)), slots, reverse=True)
    _, d_kernel, d_bias, d_rows = totals
    return d_kernel, d_bias.sum(axis=1, keepdims=True), d_rows.reshape(projected.shape), None, None


_recur.defvjp(_forward, _backward)
