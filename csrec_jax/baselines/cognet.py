"""COGNet (Wu et al., 2022): a Transformer generates each drug, or copies it from the past."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from csrec_jax.baselines.clinical import clinical_kinds
from csrec_jax.baselines.drug_graphs import DrugGraphs, drug_graphs
from csrec_jax.baselines.set_decoder import (
    Decoded,
    DecoderConfig,
    LogProbabilities,
    SetDecoder,
    Tokens,
    sequence_priors,
)
from csrec_jax.task import MedicationTask
from ehr_jax.batching.padded_codes import CodePadding, PaddedCodes
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.pooling import Salience, masked_softmax
from ehr_jax.layers.set_attention import Projected, SetAttention
from ehr_jax.layers.sets import CodeEmbedding, Entries, pool_sets
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import ModelSpec
from ehr_jax.settings import require, require_at_least, require_fraction
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

_FLOOR = 1e-12


@dataclasses.dataclass(frozen=True)
class COGNetConfig(DecoderConfig):
    """COGNet's settings.

    Attributes:
        beam_width: The number of beams in the search.
        heads: The number of attention heads.
        feedforward: The hidden width of the encoders' feed-forward layers.
        dropout: The dropout rate within the encoders and the decoder.
        embedding_dropout: The dropout rate on the embeddings of codes and tokens.
    """

    beam_width: int = 4
    heads: int = 2
    feedforward: int = 256
    dropout: float = 0.2
    embedding_dropout: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "heads", "feedforward")
        require(self, "width", self.width % self.heads == 0, "a multiple of heads")
        require_fraction(self, "dropout", "embedding_dropout")


class AfterAttention(nn.Module):
    """What follows attention in a post-norm Transformer layer.

    That is a residual sum and a norm, then a feed-forward layer with its own sum and norm.
    """

    hidden: int
    dropout: float

    @nn.compact
    def __call__(
        self, rows: Float[Array, "*rows width"], attended: Float[Array, "*rows width"]
    ) -> Float[Array, "*rows width"]:
        rows = nn.LayerNorm(name="first_norm")(rows + drop(self, attended, self.dropout))
        hidden = drop(self, nn.relu(nn.Dense(self.hidden, name="hidden")(rows)), self.dropout)
        fed = nn.Dense(rows.shape[-1], name="output")(hidden)
        return nn.LayerNorm(name="second_norm")(rows + drop(self, fed, self.dropout))


class SetEncoder(nn.Module):
    """A Transformer layer over the codes of each visit. Only its attention uses the padded grid."""

    config: COGNetConfig

    @nn.compact
    def __call__(self, entries: Entries, grid: PaddedCodes) -> Entries:
        config, rows = self.config, take_rows(entries, grid.entries)
        attend = SetAttention(config.width, config.heads, dropout=config.dropout, name="attention")
        attended = attend(rows, rows, grid.present[:, None]).reshape(-1, config.width)
        finish = AfterAttention(config.feedforward, config.dropout, name="finish")
        return finish(entries, take_rows(attended, grid.cells))


class _Encoded(NamedTuple):
    """What every decoding step reads. An entry is one drug of one earlier visit.

    Attributes:
        graph: What the drug graphs add to each token's embedding.
        tokens: Every token, as a key and a value of the decoder's self-attention.
        current: For each kind, the newest visit's codes, and which of them are not padding.
        entries: Each entry's encoding.
        entry_tokens: Each entry's drug, one-hot.
        similarity: How much each entry's visit resembles the example's newest.
        copyable: Whether each entry is in the example's history.
    """

    graph: Float[Array, "tokens width"]
    tokens: Projected
    current: dict[str, tuple[Projected, Bool[Array, "examples 1 codes"]]]
    entries: Entries
    entry_tokens: Float[Array, "entries tokens"]
    similarity: Float[Array, "examples 1 entries"]
    copyable: Bool[Array, "examples 1 entries"]


class COGNet(SetDecoder):
    """The whole model. A gate mixes generating the next drug with copying an earlier visit's."""

    config: COGNetConfig

    def setup(self) -> None:
        config, width, kinds = self.config, self.config.width, clinical_kinds(self.sizes)
        self.graphs = DrugGraphs(width, share_first_layer=True)
        self.tokens = self.param("tokens", nn.initializers.normal(1.0), (self.labels + 1, width))
        self.embed = {
            kind: CodeEmbedding(self.sizes[kind], width, 1.0, config.embedding_dropout)
            for kind in kinds
        }
        self.encoder = {kind: SetEncoder(config) for kind in (*kinds, "medication")}
        self.salience = {kind: Salience(-(-width // 2), nonlinear=True) for kind in kinds}
        self.attention = {
            name: SetAttention(width, config.heads, dropout=config.dropout)
            for name in (*kinds, "named")
        }
        self.norm, self.finish = nn.LayerNorm(), AfterAttention(2 * width, config.dropout)
        self.generate = nn.Dense(self.labels + 1)
        self.copy_query, self.gate = nn.Dense(width), nn.Dense(1)

    def context(self, priors: PyTree) -> PyTree:
        drugs = self.graphs(priors["together"], priors["ddi"])
        return {"steps": priors["steps"], "graph": jnp.pad(drugs, ((0, 1), (0, 0)))}

    def encode(self, context: PyTree, batch: VisitBatch) -> tuple[_Encoded, None]:
        grids, current, summaries = batch.parts["padded_codes"], {}, []
        for kind, embed in self.embed.items():
            sets, grid = batch.codes[kind], grids[kind]
            codes = self.encoder[kind](embed(sets), grid)
            summaries.append(pool_sets(codes, self.salience[kind](codes), sets, batch.visits))
            newest = take_rows(codes, take_rows(grid.entries, batch.newest))
            keys = self.attention[kind].project(newest)
            current[kind] = keys, take_rows(grid.present, batch.newest)[:, None]

        drugs, visits = batch.codes["medication"], jnp.hstack(summaries)
        # A row holds the drugs of the visit before it, so that visit's summary is their key.
        similarity = take_rows(visits, batch.newest) @ jnp.roll(visits, 1, axis=0).T
        entry_visits = nn.one_hot(drugs.visits, batch.visits).T
        return _Encoded(
            graph=context["graph"],
            tokens=self.attention["named"].project((self.tokens + context["graph"])[None]),
            current=current,
            entries=self.encoder["medication"](self._embed(drugs.codes), grids["medication"]),
            entry_tokens=nn.one_hot(drugs.codes, self.labels + 1),
            similarity=(similarity @ entry_visits)[:, None],
            copyable=(batch.seen.astype(float) @ entry_visits > 0)[:, None],
        ), None

    def _embed(self, tokens: Array | np.ndarray) -> Array:
        return drop(self, take_rows(self.tokens, tokens), self.config.embedding_dropout)

    def step(
        self, encoded: _Encoded, state: None, tokens: Tokens, decoded: Decoded
    ) -> tuple[None, LogProbabilities]:
        """Takes one step, which needs no state.

        With one layer and no positions, causal self-attention is attention to START and `decoded`.
        """
        rows = self._embed(tokens) + take_rows(encoded.graph, tokens)
        earlier = jnp.pad(decoded, ((0, 0), (0, 0), (0, 1)), constant_values=True)
        attended = self.attention["named"].attend(
            rows.reshape(1, tokens.size, -1), encoded.tokens, earlier.reshape(1, tokens.size, -1)
        )
        rows = self.norm(rows + drop(self, attended.reshape(rows.shape), self.config.dropout))
        visit = [self.attention[kind].attend(rows, *keys) for kind, keys in encoded.current.items()]
        rows = self.finish(rows, jnp.stack(visit).sum(axis=0))

        affinity = encoded.similarity + self.copy_query(rows) @ encoded.entries.T
        attention = masked_softmax(affinity * self.config.width**-0.5, encoded.copyable)
        can_copy = encoded.copyable.any(axis=2, keepdims=True)
        gate = jnp.where(can_copy, nn.sigmoid(self.gate(rows)), 1.0)
        generated, copied = nn.softmax(self.generate(rows)), attention @ encoded.entry_tokens
        mixed = gate * generated + (1 - gate) * copied
        return None, jnp.log(mixed + _FLOOR)


def _priors(training: Examples, interactions: Interactions, config: COGNetConfig) -> PyTree:
    graphs = drug_graphs(training, interactions, counts=True)
    return sequence_priors(training, rare_first=True) | graphs


SPEC = ModelSpec(
    name="cognet",
    task=MedicationTask(),
    config=COGNetConfig,
    module=COGNet,
    priors=_priors,
    batcher=batcher_with(CodePadding),
    preset=lambda dataset: {"learning_rate": 0.0007, "batch_size": 128, "decoding": "half"},
)
