"""Chet: each diagnosis has a state, whose transition depends on whether it persists or emerges.

From "Context-aware Health Event Prediction via Transition Functions on Dynamic Disease Graphs".
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.padded_codes import CodePadding
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.pooling import Salience, masked_softmax, pool_history
from ehr_jax.layers.scan import scan
from ehr_jax.layers.sets import Entries, multi_hot
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.streams import LabelHead, label_priors
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import require_at_least, require_fraction
from ehr_jax.task import Examples
from shgt_jax.baselines.graphs import pruned, row_shares, training_counts
from shgt_jax.baselines.history import ATTENTION_WIDTH
from shgt_jax.baselines.streaks import Streaks, Transitions
from shgt_jax.task import DiagnosisTask

_GLOROT = nn.initializers.glorot_uniform()


@dataclasses.dataclass(frozen=True)
class ChetConfig:
    """
    Attributes:
        width: Of a diagnosis's state.
        code_width: Of its embeddings as a diagnosis and as a neighbour of one.
        graph_width: Of the graph layer's result, and of its embedding as an unrelated code.
        dropout: On the history's vector.
    """

    width: int = 256
    code_width: int = 48
    graph_width: int = 32
    dropout: float = 0.45

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "code_width", "graph_width")
        require_fraction(self, "dropout")


def disease_graph(training: Examples, *unused: object) -> PyTree:
    graph = row_shares(pruned(training_counts(training)))
    return label_priors(training) | {"graph": graph}


class DynamicGraph(nn.Module):
    """The graph layer, for only the rows that are read: those of the visits' own codes."""

    config: ChetConfig

    @nn.compact
    def __call__(
        self, graph: Float[Array, "codes codes"], batch: VisitBatch
    ) -> tuple[Entries, Entries]:
        """Each entry's features in its visit; and in the one before, supposing it was absent."""
        config, sets, count = self.config, batch.codes["diagnosis"], len(graph)
        kernel = self.param("kernel", _GLOROT, (config.code_width, config.graph_width))
        bias = self.param("bias", nn.initializers.zeros, (1, config.graph_width))
        diagnosed, neighbour = (
            self.param(name, _GLOROT, (count, config.code_width)) @ kernel
            for name in ("diagnosed", "neighbour")
        )
        unrelated = self.param("unrelated", _GLOROT, (count, config.graph_width))

        present = multi_hot(sets, batch.visits, count)
        near = (present + present @ graph > 0).astype(graph.dtype)
        edges, visit = take_rows(graph, sets.codes), jnp.minimum(sets.visits, batch.visits - 1)
        before, promotion = jnp.maximum(visit - 1, 0), diagnosed - neighbour

        # All that a diagnosis hears is a neighbour or better, so no mask is needed for those.
        now = take_rows(diagnosed, sets.codes) + edges @ neighbour
        now += (edges * take_rows(present, visit)) @ promotion
        then = take_rows(neighbour, sets.codes) + (edges * take_rows(near, before)) @ neighbour
        then += (edges * take_rows(present, before)) @ promotion
        was_near = near[before, sets.codes][:, None] > 0
        then = jnp.where(was_near, nn.leaky_relu(then + bias), take_rows(unrelated, sets.codes))
        return nn.leaky_relu(now + bias), then


class Emergence(nn.Module):
    """Attention among a visit's emerging codes. Other entries get zeros."""

    width: int

    @nn.compact
    def __call__(self, now: Entries, then: Entries, batch: VisitBatch) -> Entries:
        grid, emerging = batch.parts["padded_codes"]["diagnosis"], batch.parts["streaks"].emerging
        queries, keys = (
            take_rows(nn.Dense(ATTENTION_WIDTH, name=name)(then), grid.entries)
            for name in ("query", "key")
        )
        logits = queries @ keys.mT * ATTENTION_WIDTH**-0.5
        weights = masked_softmax(logits, take_rows(emerging, grid.entries)[:, None, :])
        heard = (weights @ take_rows(now, grid.entries)).reshape(-1, now.shape[1])
        # The weights sum to one, so the widening value map can follow them.
        values = nn.Dense(self.width, name="value")(take_rows(heard, grid.cells))
        return jnp.where(emerging[:, None], jnp.tanh(values), 0.0)


class Persistence(nn.Module):
    """One GRU along every streak, from the state in which its code emerged."""

    @nn.compact
    def __call__(self, now: Entries, emerged: Entries, streaks: Transitions) -> Entries:
        def step(cell: nn.GRUCell, state: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
            features, starts, origin = slot
            return cell(jnp.where(starts[:, None], origin, state), features)

        width, origins = emerged.shape[1], take_rows(emerged, streaks.origins)
        # Stored runs hold the six kernels of Flax's cell, not the two of `layers.gru_cell`.
        cell = nn.GRUCell(width, recurrent_kernel_init=_GLOROT, name="cell")
        slots = take_rows(now, streaks.entries), streaks.starts, origins
        states = scan(cell, step, jnp.zeros_like(origins[0]), slots)[1]
        persisted = take_rows(states.reshape(-1, width), streaks.slots)
        return jnp.where(streaks.emerging[:, None], emerged, persisted)


class Chet(Model):
    config: ChetConfig

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        config, sets = self.config, batch.codes["diagnosis"]
        now, then = DynamicGraph(config, name="graph")(context["graph"], batch)
        emerged = Emergence(config.width, name="emergence")(now, then, batch)
        states = Persistence(name="persistence")(now, emerged, batch.parts["streaks"])
        visits = jax.ops.segment_max(states, sets.visits, batch.visits, indices_are_sorted=True)
        visits = jnp.where(visits == -jnp.inf, 0.0, visits)
        salience = Salience(ATTENTION_WIDTH, name="salience")(visits)
        patients = drop(self, pool_history(visits, salience, batch.seen), config.dropout)
        return Output(LabelHead(name="output")(patients, context["log_odds"]))


SPEC = ModelSpec(
    name="chet",
    task=DiagnosisTask(),
    config=ChetConfig,
    module=Chet,
    priors=disease_graph,
    batcher=batcher_with(CodePadding, Streaks),
    preset=lambda dataset: {"diagnoses_only": True, "learning_rate": 0.01, "averaging": 0.99},
)
