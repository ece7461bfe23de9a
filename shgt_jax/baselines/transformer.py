"""A Transformer encoder whose tokens are visits, one for each kind of code, as in PyHealth."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.set_attention import SetAttention
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.streams import LabelHead, VisitSums, label_priors
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import require, require_at_least, require_fraction
from shgt_jax.task import DiagnosisTask

_EXPANSION = 4
_LONGEST_WAVE = 10_000.0
_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The Transformer's settings.

    Attributes:
        width: The width of the embeddings and of each block.
        heads: The number of attention heads.
        layers: The number of blocks.
        dropout: The rate on each sublayer's result, in the feed-forward one, and after a block.
        attention_dropout: The dropout rate on the attention weights.
        embedding_std: The standard deviation of the initial embeddings.
        positions: Encode how many visits ago each was, and read out the newest, not the oldest.
    """

    width: int = 128
    heads: int = 1
    layers: int = 1
    dropout: float = 0.5
    attention_dropout: float = 0.1
    embedding_std: float = 0.1
    positions: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "heads", "layers")
        require(self, "heads", self.width % self.heads == 0, "a divisor of width")
        require_at_least(self, 0, "embedding_std")
        require_fraction(self, "dropout", "attention_dropout")


def sinusoids(places: Int[Array, " visits"], width: int) -> Float[Array, "visits width"]:
    """Returns the sinusoidal position encoding of each place."""
    pair, is_cosine = np.divmod(np.arange(width, dtype=np.float32)[None], 2)
    angles = places[:, None].astype(jnp.float32) * _LONGEST_WAVE ** (-2 * pair / width)
    return jnp.where(is_cosine > 0, jnp.cos(angles), jnp.sin(angles))


class Block(nn.Module):
    """A pre-norm Transformer block, computed only for the visits whose indices are `queries`."""

    config: TransformerConfig

    @nn.compact
    def __call__(
        self,
        visits: Float[Array, "visits width"],
        queries: Int[Array, " queries"],
        mask: Bool[Array, "queries visits"],
    ) -> Float[Array, "queries width"]:
        config, rate = self.config, self.config.dropout
        attend = SetAttention(
            config.width, config.heads, bias=False, dropout=config.attention_dropout, name="attend"
        )
        normed = nn.LayerNorm(_EPSILON, name="attention_norm")(visits)
        attended = attend(take_rows(normed, queries), normed, mask)
        rows = take_rows(visits, queries) + drop(self, attended, rate)
        normed = nn.LayerNorm(_EPSILON, name="feed_norm")(rows)
        hidden = nn.Dense(_EXPANSION * config.width, name="expand")(normed)
        hidden = drop(self, nn.gelu(hidden, approximate=False), rate)
        rows += drop(self, nn.Dense(config.width, name="contract")(hidden), rate)
        return drop(self, rows, rate)


class Transformer(Model):
    """The whole model, with an encoder for each kind of code and one output layer over them all."""

    config: TransformerConfig

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        config, rows = self.config, jnp.arange(batch.visits)
        oldest = rows - batch.positions
        readout = jnp.asarray(batch.newest) if config.positions else take_rows(oldest, batch.newest)
        sums = VisitSums(self.sizes, config.width, config.embedding_std, name="embedding")(batch)
        streams = []
        for kind, visits in sums.items():
            if config.positions:
                visits += sinusoids(batch.ago.max(axis=0), config.width)
            # Attention is not causal, which is safe because a patient has one example.
            for layer, queries in enumerate([rows] * (config.layers - 1) + [readout]):
                same_patient = take_rows(oldest, queries)[:, None] == oldest[None, :]
                visits = Block(config, name=f"{kind}_{layer}")(visits, queries, same_patient)
            streams.append(visits)
        return Output(LabelHead(name="output")(jnp.hstack(streams), context["log_odds"]))


SPEC = ModelSpec(
    name="transformer",
    task=DiagnosisTask(),
    config=TransformerConfig,
    module=Transformer,
    priors=label_priors,
    preset=lambda dataset: {"learning_rate": 0.002},
    variants={"positions": {"positions": True}},
)
