"""StageNet: an LSTM with ordered levels of memory, and a convolution weighted by stage.

From "StageNet: Stage-Aware Neural Networks for Health Risk Prediction".
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.features import GAP, Traits
from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.recurrent import by_visit
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.streams import LabelHead, VisitSums, label_priors
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import require_at_least, require_fraction
from shgt_jax.task import DiagnosisTask

_SQUEEZE = 6
States = Float[Array, "steps lanes hidden"]
Stages = Float[Array, "steps lanes"]


@dataclasses.dataclass(frozen=True)
class StageNetConfig:
    """StageNet's settings.

    Attributes:
        width: The width of the embeddings, and of each level of the state.
        levels: The number of ordered levels in the LSTM's memory.
        window: How many of the newest visits the convolution spans.
        dropout: The dropout rate on both terms of the gates, on the residual and on the result.
        embedding_std: The standard deviation of the initial embeddings.
        intervals: Whether to read the time since the previous visit, in place of a constant.
    """

    width: int = 128
    levels: int = 3
    window: int = 10
    dropout: float = 0.3
    embedding_std: float = 1.0
    intervals: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "levels", "window")
        require_at_least(self, 0, "embedding_std")
        require_fraction(self, "dropout")


def _cell(
    gates: Float[Array, "lanes gates"], memory: Float[Array, "lanes levels width"]
) -> tuple[Float[Array, "lanes hidden"], Array, Float[Array, " lanes"]]:
    """Takes one step of the stage-aware LSTM, and returns the state, the memory and the stage."""
    lanes, levels, width = memory.shape
    master_forget = nn.softmax(gates[:, :levels]) @ jnp.tri(levels).T
    master_input = nn.softmax(gates[:, levels : 2 * levels]) @ jnp.tri(levels)
    stage = 1 - master_forget.mean(axis=1)
    master_forget, master_input = master_forget[..., None], master_input[..., None]
    blocks = jnp.split(gates[:, 2 * levels :], 4, axis=1)
    forget_gate, input_gate, output_gate, candidate = (
        block.reshape(lanes, levels, width) for block in blocks
    )
    overlap, candidate = master_forget * master_input, jnp.tanh(candidate)
    mixed = nn.sigmoid(forget_gate) * memory + nn.sigmoid(input_gate) * candidate
    memory = (
        overlap * mixed + (master_forget - overlap) * memory + (master_input - overlap) * candidate
    )
    return (nn.sigmoid(output_gate) * jnp.tanh(memory)).reshape(lanes, -1), memory, stage


def recur(
    kernel: Float[Array, "hidden gates"],
    inputs: Float[Array, "steps lanes gates"],
    dropout_mask: Float[Array, "steps lanes gates"],
    kept: Float[Array, "steps lanes 1"],
    start: Float[Array, "lanes levels width"],
) -> tuple[States, Stages]:
    """Runs the stage-aware LSTM over lanes, and returns each slot's state and stage.

    The gates are `inputs + dropout_mask * (state @ kernel)`. A sequence begins where `kept` is 0.
    """

    def step(carry: tuple[Array, Array], slot: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (state, memory), (own, scale, keep) = carry, slot
        gates = own + scale * ((state * keep) @ kernel)
        state, memory, stage = _cell(gates, memory * keep[..., None])
        return (state, memory), (state, stage)

    carry = start.reshape(len(start), -1), start
    return jax.lax.scan(step, carry, (inputs, dropout_mask, kept))[1]


def _forward(kernel: Array, inputs: Array, dropout_mask: Array, kept: Array, start: Array) -> tuple:
    result, pull_back = jax.vjp(lambda own: recur(kernel, own, dropout_mask, kept, start), inputs)
    return result, (pull_back, jnp.roll(result[0], 1, axis=0) * kept, dropout_mask)


def _backward(saved: tuple, d_result: tuple[Array, Array]) -> tuple:
    pull_back, before, dropout_mask = saved
    (d_inputs,) = pull_back(d_result)
    d_kernel = jnp.tensordot(before, d_inputs * dropout_mask, ((0, 1), (0, 1)))
    return d_kernel, d_inputs, None, None, None


# The kernel's gradient is one product, where autodiff would add to a large matrix at every step.
quick_recur = jax.custom_vjp(recur)
quick_recur.defvjp(_forward, _backward)


class StageLSTM(nn.Module):
    """The stage-aware LSTM, which returns its state and the disease stage after each visit."""

    config: StageNetConfig

    @nn.compact
    def __call__(
        self, visits: Float[Array, "visits width"], batch: VisitBatch
    ) -> tuple[Float[Array, "visits hidden"], Float[Array, " visits"]]:
        config, lanes = self.config, batch.parts["forward"].lanes
        hidden = config.levels * config.width
        gates = 2 * config.levels + 4 * hidden
        gaps = batch.parts["traits"][:, GAP, None]
        gaps = gaps if config.intervals else jnp.ones_like(gaps)
        project = nn.Dense(gates, kernel_init=nn.initializers.glorot_uniform(), name="input")
        inputs = drop(self, project(jnp.hstack([visits, gaps])), config.dropout)
        # The recurrent term also reads the interval and has a bias. Neither needs the scan.
        elapsed = nn.Dense(gates, kernel_init=nn.initializers.zeros, name="elapsed")(gaps)
        dropout_mask = drop(self, jnp.ones_like(inputs), config.dropout)
        states, stages = quick_recur(
            self.param("kernel", nn.initializers.orthogonal(), (hidden, gates)),
            take_rows(inputs + dropout_mask * elapsed, lanes.items),
            take_rows(dropout_mask, lanes.items),
            jnp.where(lanes.places == 0, 0.0, 1.0)[..., None],
            jnp.zeros((lanes.items.shape[1], config.levels, config.width)),
        )
        return by_visit(states, batch), by_visit(stages, batch)


class StageConvolution(nn.Module):
    """The stage-adaptive convolution over a window of states that ends at an example's newest."""

    config: StageNetConfig

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "visits hidden"],
        stages: Float[Array, " visits"],
        batch: VisitBatch,
    ) -> Float[Array, "examples hidden"]:
        config, hidden = self.config, states.shape[1]
        ago = jnp.arange(config.window)[None, ::-1]
        present = ago <= jnp.asarray(batch.positions)[batch.newest, None]
        rows = jnp.where(present, batch.newest[:, None] - ago, 0)
        weights = nn.softmax(jnp.where(present, take_rows(stages, rows), 0.0).cumsum(axis=1))
        window = jnp.where(present, weights, 0.0)[..., None] * take_rows(states, rows)
        theme = nn.Dense(max(hidden // _SQUEEZE, 1), name="squeeze")(window.mean(axis=1))
        gate = nn.sigmoid(nn.Dense(hidden, name="excite")(nn.relu(theme)))
        convolved = nn.Dense(hidden, name="convolve")(window.reshape(len(window), -1))
        residual = drop(self, take_rows(states, batch.newest), config.dropout)
        return drop(self, gate * convolved + residual, config.dropout)


class StageNet(Model):
    """The whole model, with an LSTM and a convolution for each kind of code."""

    config: StageNetConfig

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        config = self.config
        sums = VisitSums(self.sizes, config.width, config.embedding_std, name="embedding")(batch)
        streams = [
            StageConvolution(config, name=f"{kind}_window")(
                *StageLSTM(config, name=f"{kind}_lstm")(visits, batch), batch
            )
            for kind, visits in sums.items()
        ]
        return Output(LabelHead(name="output")(jnp.hstack(streams), context["log_odds"]))


SPEC = ModelSpec(
    name="stagenet",
    task=DiagnosisTask(),
    config=StageNetConfig,
    module=StageNet,
    priors=label_priors,
    batcher=batcher_with(Forward, Traits),
    preset=lambda dataset: {"learning_rate": 0.004},
    variants={"intervals": {"intervals": True}},
)
