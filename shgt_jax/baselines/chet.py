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
from shgt_jax.baselines.graphs import normalize_rows, pruned, training_counts
from shgt_jax.baselines.history import ATTENTION_WIDTH
from shgt_jax.baselines.streaks import Streaks, Transitions
from shgt_jax.task import DiagnosisTask

Features = Float[Array, "entries graph_width"]
_GLOROT = nn.initializers.glorot_uniform()


@dataclasses.dataclass(frozen=True)
class ChetConfig:
    """Chet's settings.

    Attributes:
        width: The width of a diagnosis's state.
        code_width: The width of a code's embeddings as a diagnosis and as a neighbour of one.
        graph_width: The width of the graph layer, and of a code's embedding when it is unrelated.
        dropout: The dropout rate on the history's vector.
    """

    width: int = 256
    code_width: int = 48
    graph_width: int = 32
    dropout: float = 0.45

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "code_width", "graph_width")
        require_fraction(self, "dropout")


def disease_graph(training: Examples, knowledge: object, config: object) -> PyTree:
    """Returns Chet's priors: the labels' log-odds, and their row-normalised co-occurrence graph."""
    graph = normalize_rows(pruned(training_counts(training)))
    return label_priors(training) | {"graph": graph}


class DynamicGraph(nn.Module):
    """Chet's graph layer. It is computed only for each visit's own codes, as no other is read."""

    config: ChetConfig

    @nn.compact
    def __call__(
        self, graph: Float[Array, "codes codes"], batch: VisitBatch
    ) -> tuple[Features, Features]:
        """Returns each entry's features in its visit, and its code's features a visit earlier.

        The second assumes that the code was absent then, which is true of emerging codes.
        """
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
        before, difference = jnp.maximum(visit - 1, 0), diagnosed - neighbour

        # A present code receives messages only from present codes and their neighbours, so its
        # edges need no mask.
        current = take_rows(diagnosed, sets.codes) + edges @ neighbour
        current += (edges * take_rows(present, visit)) @ difference
        previous = take_rows(neighbour, sets.codes) + (edges * take_rows(near, before)) @ neighbour
        previous += (edges * take_rows(present, before)) @ difference
        was_near = near[before, sets.codes][:, None] > 0
        previous = jnp.where(
            was_near, nn.leaky_relu(previous + bias), take_rows(unrelated, sets.codes)
        )
        return nn.leaky_relu(current + bias), previous


class Emergence(nn.Module):
    """Computes the states of a visit's emerging codes by attention among them. Others get zeros."""

    width: int

    @nn.compact
    def __call__(self, current: Features, previous: Features, batch: VisitBatch) -> Entries:
        grid, emerging = batch.parts["padded_codes"]["diagnosis"], batch.parts["streaks"].emerging
        queries, keys = (
            take_rows(nn.Dense(ATTENTION_WIDTH, name=name)(previous), grid.entries)
            for name in ("query", "key")
        )
        logits = queries @ keys.mT * ATTENTION_WIDTH**-0.5
        weights = masked_softmax(logits, take_rows(emerging, grid.entries)[:, None, :])
        attended = (weights @ take_rows(current, grid.entries)).reshape(-1, current.shape[1])
        # The weights sum to one, so the widening value map can follow them.
        values = nn.Dense(self.width, name="value")(take_rows(attended, grid.cells))
        return jnp.where(emerging[:, None], jnp.tanh(values), 0.0)


class Persistence(nn.Module):
    """Computes the states of persistent codes, by a GRU along each streak of visits.

    The GRU starts from the state in which the code emerged. Emerging codes keep their states.
    """

    @nn.compact
    def __call__(self, current: Features, emerged: Entries, streaks: Transitions) -> Entries:
        def step(cell: nn.GRUCell, state: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
            features, starts, origin = slot
            return cell(jnp.where(starts[:, None], origin, state), features)

        width, origins = emerged.shape[1], take_rows(emerged, streaks.origins)
        # Stored runs hold the six kernels of Flax's cell, not the two of `layers.gru_cell`.
        cell = nn.GRUCell(width, recurrent_kernel_init=_GLOROT, name="cell")
        slots = take_rows(current, streaks.entries), streaks.starts, origins
        states = scan(cell, step, jnp.zeros_like(origins[0]), slots)[1]
        persisted = take_rows(states.reshape(-1, width), streaks.slots)
        return jnp.where(streaks.emerging[:, None], emerged, persisted)


class Chet(Model):
    """The whole model. A visit is the maximum of its codes' states, and attention pools visits."""

    config: ChetConfig

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        config, sets = self.config, batch.codes["diagnosis"]
        current, previous = DynamicGraph(config, name="graph")(context["graph"], batch)
        emerged = Emergence(config.width, name="emergence")(current, previous, batch)
        states = Persistence(name="persistence")(current, emerged, batch.parts["streaks"])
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
