"""SHGT: a transformer over a hypergraph of codes and visits (equations 1-11).

From "Structure-aware Hypergraph Transformer for Diagnosis Prediction in Electronic Health
Records". docs/shgt.md explains the three departures without which it does not learn.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ehr_jax.layers.attention import Memory, attend, prepare
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.kernels import KERNELS, fastest_kernel, fastest_operand_dtype
from ehr_jax.layers.sparse import sparse_product
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import Settings, require, require_at_least, require_fraction
from shgt_jax.hypergraph import Batch, HistoryBatcher, hypergraph
from shgt_jax.reconstruction import reconstruction_loss
from shgt_jax.task import DiagnosisTask

_GLOROT = nn.initializers.glorot_uniform()


@dataclasses.dataclass(frozen=True)
class SHGTConfig:
    """SHGT's settings. Those marked as departures are not in the paper.

    Attributes:
        width: The width of the codes' and visits' vectors.
        layers: The number of attention layers.
        structure: Whether to add equations 1 and 2, the structural encoding.
        alpha: The reconstruction loss's weight in equation 11.
        dropout: The dropout rate on the patient's vector.
        degree_norm: Departure: divide each row of `H W_v` by its code's degree.
        residual: Departure: add each layer's input to its output.
        prior_bias: Departure: start the output bias at the labels' training log-odds.
        operands: The dtype that attention multiplies: `float32`, `bfloat16`, or `auto` for the
            faster one on this hardware.
        kernel: The attention kernel: `blocked`, `cudnn`, `splash`, or `auto` for this hardware's.
        hyperedges: Build the hypergraph from a sample of this many visits; 0 for all.
    """

    width: int = 256
    layers: int = 1
    structure: bool = True
    alpha: float = 0.2
    dropout: float = 0.4
    degree_norm: bool = True
    residual: bool = True
    prior_bias: bool = True
    operands: str = "auto"
    kernel: str = "auto"
    hyperedges: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width")
        require_at_least(self, 0, "layers", "alpha", "hyperedges")
        require_fraction(self, "dropout")
        known = self.operands in ("auto", "float32", "bfloat16")
        require(self, "operands", known, "auto, float32 or bfloat16")
        require(self, "kernel", self.kernel in ("auto", *KERNELS), " or ".join(("auto", *KERNELS)))

    @property
    def dtype(self) -> str:
        """The dtype that attention multiplies, with `auto` resolved for this hardware."""
        return fastest_operand_dtype() if self.operands == "auto" else self.operands


class Context(NamedTuple):
    """The encoded training hypergraph.

    Attributes:
        code_table: `W_e` beside `X_v`, from which any visit is embedded.
        memories: Each layer's input: the codes' rows, then the training visits'.
    """

    code_table: Float[Array, "codes two_widths"]
    memories: list[Memory]
    log_odds: Float[Array, " labels"]


class AttentionLayer(nn.Module):
    """One attention layer (equations 6 and 7), in which any rows can query the layer's input."""

    config: SHGTConfig

    @nn.compact
    def __call__(
        self, rows: Float[Array, "queries width"], memory: Memory
    ) -> Float[Array, "queries width"]:
        width, kernel = self.config.width, self.config.kernel
        kernel = fastest_kernel(width, self.config.dtype) if kernel == "auto" else kernel
        query, key, value = (
            self.param(name, _GLOROT, (width, width)) for name in ("query", "key", "value")
        )
        # (x W_Q)(X W_K)ᵀ = (x W_Q W_Kᵀ) Xᵀ and A (X W_V) = (A X) W_V: the memory is not projected.
        attended = attend(rows @ (query @ key.T * width**-0.5), memory, kernel=kernel) @ value
        return rows + attended if self.config.residual else attended


class Structure(nn.Module):
    """The hypergraph structural encoder (equations 1-5).

    It returns the code table of `Context`, and X, which has a row for each code and training visit.
    """

    config: SHGTConfig

    @nn.compact
    def __call__(
        self, priors: Mapping[str, Any]
    ) -> tuple[Float[Array, "codes two_widths"], Float[Array, "nodes width"]]:
        by_code, by_visit, width = priors["by_code"], priors["by_visit"], self.config.width
        codes, visits = len(by_code["sizes"]), len(by_visit["sizes"])
        embeddings = self.param("X_v", _GLOROT, (codes, width))
        by_members, structure = jnp.zeros_like(embeddings), jnp.zeros_like(embeddings)
        if self.config.structure:
            by_members = self.param("W_e", _GLOROT, (codes, width))
            structure = sparse_product(
                by_code, by_visit, self.param("W_v", _GLOROT, (visits, width))
            )
        if self.config.degree_norm:
            structure /= jnp.maximum(by_code["sizes"], 1)
        table = jnp.concatenate([by_members, embeddings], axis=1)
        hyperedges = _embed_visits(sparse_product(by_visit, by_code, table), by_visit["sizes"])
        return table, jnp.concatenate([structure + embeddings, hyperedges])


def _embed_visits(
    sums: Float[Array, "visits two_widths"], sizes: Float[Array, "visits 1"]
) -> Float[Array, "visits width"]:
    """Equations 2 and 4, from the sum of each visit's rows of the code table."""
    structure, embeddings = jnp.split(sums, 2, axis=1)
    return structure + embeddings / jnp.maximum(sizes, 1)


class SHGT(Model):
    """The whole model. A patient is the mean of their encoded visits, and a dense layer follows."""

    config: SHGTConfig

    def setup(self) -> None:
        self.structure = Structure(self.config)
        self.layers = [AttentionLayer(self.config) for _ in range(self.config.layers)]
        self.output = nn.Dense(self.labels, kernel_init=_GLOROT)

    def context(self, priors: Mapping[str, Any]) -> Context:
        dtype = self.config.dtype
        table, nodes = self.structure(priors)
        memories = [prepare(nodes, dtype)]
        # The last layer is left to `predict`, which needs only a batch's rows of it.
        for layer in self.layers[:-1]:
            memories.append(prepare(layer(memories[-1].rows, memories[-1]), dtype))
        return Context(table, memories, priors["log_odds"])

    def predict(self, context: Context, batch: Batch) -> Output:
        train = self.has_rng("noise")
        visits, penalty = (
            self._encode_training(context, batch)
            if train
            else (self._encode_held_out(context, batch), 0.0)
        )
        totals = jax.ops.segment_sum(visits, batch.patients, len(batch.lengths))
        patients = totals / batch.lengths[:, None].astype(totals.dtype)
        logits = self.output(drop(self, patients, self.config.dropout))
        if self.config.prior_bias:
            logits += context.log_odds[None]
        return Output(logits, self.config.alpha * penalty)  # Equation 11.

    def _encode_training(
        self, context: Context, batch: Batch
    ) -> tuple[Float[Array, "visits width"], Array]:
        """Returns the batch's visits after the last layer, and their reconstruction loss."""
        codes, memory, key = len(context.code_table), context.memories[-1], self.make_rng("noise")
        sampled = (batch.spaced + jax.random.randint(self.make_rng("noise"), (), 0, codes)) % codes
        places = jnp.concatenate([sampled, codes + batch.hyperedges])
        if self.config.hyperedges:  # The batch's visits may not be hyperedges.
            visits = self._encode_held_out(context, batch, layers=len(context.memories) - 1)
            rows = jnp.concatenate([memory.rows[sampled], visits])
        elif len(places) >= len(memory.rows):
            rows = memory.rows[places]
        else:
            rows, memory = self._last_layer_inputs(context.memories, places)
        rows = self.layers[-1](rows, memory) if self.layers else rows
        encoded, visits = jnp.split(rows, [len(sampled)])
        return visits, reconstruction_loss(encoded, sampled, codes, visits, batch.members, key=key)

    def _last_layer_inputs(
        self, memories: list[Memory], places: Int[Array, " rows"]
    ) -> tuple[Float[Array, "rows width"], Memory]:
        """Returns the last layer's queries, which are its input at `places`, and its memory.

        Both have exact values. The queries' gradient passes through the earlier layers' attention,
        but the memory's goes back only along the residual connections. That saves most of the
        backward pass, and gives as good a validation score.
        """
        memory = memories[0]
        rows = memory.rows[places]
        zeros = (memory.rows - jax.lax.stop_gradient(memory.rows)) * float(self.config.residual)
        for layer, exact in zip(self.layers, jax.lax.stop_gradient(memories[1:]), strict=False):
            rows, memory = layer(rows, memory), exact._replace(rows=exact.rows + zeros)
        return rows, memory

    def _encode_held_out(
        self, context: Context, batch: Batch, layers: int | None = None
    ) -> Float[Array, "visits width"]:
        """Held-out visits attend to the training hypergraph, and nothing attends to them."""
        members, count = batch.members, len(batch.hyperedges)
        sums = jax.ops.segment_sum(context.code_table[members.codes], members.visits, count)
        sizes = jnp.bincount(members.visits, length=count).astype(sums.dtype)
        visits = _embed_visits(sums, sizes[:, None])
        for layer, memory in zip(self.layers[:layers], context.memories, strict=False):
            visits = layer(visits, memory)
        return visits


def _preset(dataset: str) -> Settings:
    paper = {"layers": 2, "alpha": 0.3} if dataset.startswith("mimic3") else {}
    return {"learning_rate": 0.004, "batch_size": 1024, **paper}


SPEC = ModelSpec(
    name="shgt",
    task=DiagnosisTask(),
    config=SHGTConfig,
    module=SHGT,
    priors=hypergraph,
    batcher=HistoryBatcher,
    preset=_preset,
    variants={
        "w/o-S": {"structure": False},
        "w/o-T": {"layers": 0},
        "w/o-L": {"alpha": 0},
        "linear": {"hyperedges": 1024},
        "transductive": {"transductive": True},
        "as_printed": {
            "degree_norm": False,
            "residual": False,
            "prior_bias": False,
            "batch_size": 0,
        },
    },
)
