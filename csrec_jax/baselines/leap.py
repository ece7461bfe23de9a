"""LEAP (Zhang et al., 2017): a GRU decodes drugs while it attends to the visit's diagnoses."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from csrec_jax.baselines.clinical import clinical_kinds
from csrec_jax.baselines.set_decoder import (
    Decoded,
    DecoderConfig,
    LogProbabilities,
    SetDecoder,
    Tokens,
    sequence_priors,
)
from csrec_jax.task import MedicationTask
from ehr_jax.batching.padded_codes import CodePadding
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.gru_cell import GRUCell
from ehr_jax.layers.pooling import masked_softmax
from ehr_jax.layers.sets import CodeEmbedding
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import ModelSpec
from ehr_jax.settings import require_fraction

State = Float[Array, "examples beams width"]


@dataclasses.dataclass(frozen=True)
class LEAPConfig(DecoderConfig):
    """LEAP's settings. `dropout` acts on the embeddings of codes and tokens."""

    dropout: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(self, "dropout")


class _Codes(NamedTuple):
    keys: Float[Array, "examples codes width"]
    values: Float[Array, "examples codes width"]
    present: Bool[Array, "examples codes"]


class LEAP(SetDecoder):
    """The whole model. It reads the newest visit's diagnoses, or procedures if a run has none."""

    config: LEAPConfig

    def setup(self) -> None:
        width, self.kind = self.config.width, clinical_kinds(self.sizes)[0]
        self.embed = CodeEmbedding(self.sizes[self.kind], width, 1.0, self.config.dropout)
        self.tokens = self.param("tokens", nn.initializers.normal(1.0), (self.labels + 1, width))
        self.key, self.query = nn.Dense(width), nn.Dense(width, use_bias=False)
        self.salience = nn.Dense(1, use_bias=False)
        self.gru, self.output = GRUCell(), nn.Dense(self.labels + 1)

    def encode(self, context: PyTree, batch: VisitBatch) -> tuple[_Codes, State]:
        grid = batch.parts["padded_codes"][self.kind]
        values = take_rows(
            self.embed(batch.codes[self.kind]), take_rows(grid.entries, batch.newest)
        )
        codes = _Codes(self.key(values), values, take_rows(grid.present, batch.newest))
        return codes, jnp.tile(self.tokens[None, -1:], (len(values), 1, 1))

    def step(
        self, encoded: _Codes, state: State, tokens: Tokens, decoded: Decoded
    ) -> tuple[State, LogProbabilities]:
        # Without the tanh, the state's term would cancel in the softmax.
        salience = self.salience(jnp.tanh(self.query(state)[:, :, None] + encoded.keys[:, None]))
        attended = masked_softmax(salience[..., 0], encoded.present[:, None]) @ encoded.values
        latest = drop(self, take_rows(self.tokens, tokens), self.config.dropout)
        state = self.gru(state, jnp.concatenate([attended, latest], axis=2))
        return state, nn.log_softmax(self.output(nn.relu(state)))


SPEC = ModelSpec(
    name="leap",
    task=MedicationTask(),
    config=LEAPConfig,
    module=LEAP,
    priors=lambda training, interactions, config: sequence_priors(training),
    batcher=batcher_with(CodePadding),
    preset=lambda dataset: {"learning_rate": 0.004, "decoding": "half"},
)
