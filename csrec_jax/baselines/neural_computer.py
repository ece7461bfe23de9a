"""A differentiable neural computer (Graves et al., 2016) with one read head and one write head."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ehr_jax.layers.gru_cell import GRUCell

Weights = Float[Array, "lanes heads slots"]
READ_CONTROLS = 4  # Beside the key: a strength and three modes.
_EPSILON = 1e-6


class Memory(NamedTuple):
    """A neural computer's memory. Here a slot is one of its rows.

    Attributes:
        rows: What each slot holds.
        links: The temporal links. `links[i, j]` is how far slot i was written right after slot j.
    """

    rows: Float[Array, "lanes slots width"]
    links: Float[Array, "lanes slots slots"]

    def content_weights(self, query: Float[Array, "lanes heads key_and_strength"]) -> Weights:
        """Weights the slots by cosine similarity. A query is a key, followed by a strength."""
        key, strength = jnp.tanh(query[..., :-1]), nn.softplus(query[..., -1:])
        lengths = _norm(key)[:, :, None] * _norm(self.rows)[:, None, :]
        return nn.softmax(strength * (key @ self.rows.mT) / lengths)

    def address(self, before: Weights, controls: Float[Array, "lanes heads controls"]) -> Weights:
        """Returns new read weights, which mix the backward, forward and content read modes."""
        back, forward, by_content = jnp.split(nn.softmax(controls[..., -3:]), 3, axis=-1)
        moved = back * (before @ self.links) + forward * (before @ self.links.mT)
        return moved + by_content * self.content_weights(controls[..., :-3])

    def read(self, weights: Weights) -> Float[Array, "lanes heads width"]:
        """Returns each head's weighted sum of the slots."""
        return weights @ self.rows


def _norm(vectors: Float[Array, "*shape width"]) -> Float[Array, "*shape"]:
    """The Euclidean norm, with a finite gradient at zero, where a memory starts."""
    return jnp.sqrt((vectors**2).sum(axis=-1) + _EPSILON)


def allocation(usage: Weights) -> Weights:
    """Returns the allocation weights, which favour the least used slots.

    A slot's weight is 1 − its usage, times the usage of all less used slots. Ties go to the earlier
    slot.
    """
    usage = _EPSILON + (1 - _EPSILON) * usage
    own, other = usage[..., :, None], usage[..., None, :]
    earlier = np.tri(usage.shape[-1], k=-1, dtype=bool)[None, None]
    freer = (other < own) | ((other == own) & earlier)
    return (1 - usage) * jnp.exp(jnp.where(freer, jnp.log(other), 0.0).sum(axis=-1))


class ComputerState(NamedTuple):
    """All that a neural computer carries from step to step. Each `heads` axis has one element.

    `precedence` is how far each slot was the last one written.
    """

    controller: Float[Array, "lanes heads width"]
    read: Float[Array, "lanes heads width"]
    memory: Memory
    usage: Weights
    precedence: Weights
    write_weights: Weights
    read_weights: Weights


class NeuralComputer(nn.Module):
    """One step of the computer, with a GRU as controller and a memory of `slots` × `width`."""

    width: int
    slots: int

    def initial_state(self, lanes: int) -> ComputerState:
        """Returns a state of zeros for each lane."""
        vector, weights = jnp.zeros((lanes, 1, self.width)), jnp.zeros((lanes, 1, self.slots))
        memory = Memory(*(jnp.zeros((lanes, self.slots, n)) for n in (self.width, self.slots)))
        return ComputerState(vector, vector, memory, weights, weights, weights, weights)

    @nn.compact
    def __call__(self, old: ComputerState, inputs: Float[Array, "lanes width"]) -> ComputerState:
        """Takes in one input, writes, and then reads."""
        width, joined = self.width, jnp.concatenate([inputs[:, None], old.read], axis=2)
        controller = GRUCell(name="controller")(old.controller, joined)
        ends = np.cumsum([width + READ_CONTROLS, width + 1, width, width, 3])
        interface = nn.Dense(int(ends[-1]), name="interface")(controller)
        read_controls, write_query, content, erase, gates = jnp.split(interface, ends[:-1], axis=2)
        free, allocate, write = jnp.split(nn.sigmoid(gates), 3, axis=2)

        usage = (old.usage + (1 - old.usage) * old.write_weights) * (1 - free * old.read_weights)
        by_content = old.memory.content_weights(write_query)
        written = write * (allocate * allocation(usage) + (1 - allocate) * by_content)
        rows = old.memory.rows * (1 - written.mT * nn.sigmoid(erase))
        links = (1 - written.mT - written) * old.memory.links + written.mT * old.precedence
        memory = Memory(
            rows + written.mT * jnp.tanh(content), links * (1 - jnp.eye(self.slots)[None])
        )
        precedence = (1 - written.sum(axis=2, keepdims=True)) * old.precedence + written
        read_weights = memory.address(old.read_weights, read_controls)
        return ComputerState(
            controller, memory.read(read_weights), memory, usage, precedence, written, read_weights
        )
