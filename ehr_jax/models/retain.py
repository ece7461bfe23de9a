"""RETAIN: two GRUs read a history backwards, and weigh its visits and their features.

From "RETAIN: An Interpretable Predictive Model for Healthcare using Reverse Time Attention
Mechanism". It serves both tasks.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.lanes import Backward, Lanes
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.graph import segment_softmax
from ehr_jax.layers.recurrent import LaneGRU
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.streams import LabelHead, VisitSums, label_priors
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import Settings, require_at_least, require_fraction
from ehr_jax.task import Task


@dataclasses.dataclass(frozen=True)
class RetainConfig:
    """RETAIN's settings.

    Attributes:
        width: The width of the embeddings and of the GRUs.
        dropout: The dropout rate on each visit's vector.
        embedding_std: The standard deviation of the initial embeddings.
    """

    width: int = 128
    dropout: float = 0.5
    embedding_std: float = 0.3

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width")
        require_at_least(self, 0, "embedding_std")
        require_fraction(self, "dropout")


class ReverseAttention(nn.Module):
    """Computes Σ α_t β_t ⊙ x_t over each example's visits x_t, for one kind of code.

    One GRU gives each visit its scalar weight α, and another its vector of weights β.
    """

    @nn.compact
    def __call__(
        self, visits: Float[Array, "visits width"], lanes: Lanes, examples: int
    ) -> Float[Array, "examples width"]:
        width, owners = visits.shape[1], lanes.sequences.ravel()
        gru = LaneGRU(width, name="gru")
        states = gru(jnp.stack([visits, visits]), lanes.items, lanes.places[:, None] == 0)
        for_alpha, for_beta = states.swapaxes(0, 1).reshape(2, -1, width)
        salience = nn.Dense(1, use_bias=False, name="alpha")(for_alpha)
        alpha = segment_softmax(salience, owners, examples)
        beta = jnp.tanh(nn.Dense(width, name="beta")(for_beta))
        terms = alpha * beta * take_rows(visits, lanes.items.ravel())
        return jax.ops.segment_sum(terms, owners, examples)


class Retain(Model):
    """RETAIN, with separate attention for each kind of code and one output layer over them all."""

    config: RetainConfig

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        config = self.config
        sums = VisitSums(self.sizes, config.width, config.embedding_std, name="embedding")(batch)
        streams = [
            ReverseAttention(name=kind)(
                drop(self, visits, config.dropout), batch.parts["backward"], len(batch.newest)
            )
            for kind, visits in sums.items()
        ]
        return Output(LabelHead(name="output")(jnp.hstack(streams), context["log_odds"]))


def spec(task: Task, preset: Settings) -> ModelSpec:
    """Returns RETAIN's spec for a task. `preset` has the task's departures from the defaults."""
    return ModelSpec(
        name="retain",
        task=task,
        config=RetainConfig,
        module=Retain,
        priors=label_priors,
        batcher=batcher_with(Backward),
        preset=lambda dataset: preset,
    )
