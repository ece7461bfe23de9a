"""DMNC (Le et al., 2018): two neural computers store a history, and a decoder reads them."""

import dataclasses
import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from csrec_jax.baselines.clinical import clinical_kinds
from csrec_jax.baselines.neural_computer import (
    READ_CONTROLS,
    ComputerState,
    Memory,
    NeuralComputer,
    Weights,
)
from csrec_jax.baselines.set_decoder import (
    Decoded,
    DecoderConfig,
    LogProbabilities,
    SetDecoder,
    Tokens,
    sequence_priors,
)
from csrec_jax.task import MedicationTask
from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.padded_codes import CodePadding
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.gru_cell import GRUCell
from ehr_jax.layers.recurrent import by_visit
from ehr_jax.layers.scan import scan
from ehr_jax.layers.sets import CodeEmbedding
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import ModelSpec
from ehr_jax.settings import require_at_least


@dataclasses.dataclass(frozen=True)
class DMNCConfig(DecoderConfig):
    """DMNC's settings. `slots` is the number of rows in each computer's memory."""

    slots: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "slots")


class HistoryWriter(nn.Module):
    """Feeds a neural computer each history's codes of one kind, one code at a time."""

    config: DMNCConfig
    kind: str
    codes: int

    def setup(self) -> None:
        self.embed = CodeEmbedding(self.codes, self.config.width, 1.0)
        # Computing a step again for its gradient is quicker than storing its many parts.
        computer = nn.remat(NeuralComputer, prevent_cse=False)
        self.computer = computer(self.config.width, self.config.slots)

    def __call__(self, batch: VisitBatch) -> ComputerState:
        """Returns the computer's state after each example's newest visit."""
        lanes, grid = batch.parts["forward"].lanes, batch.parts["padded_codes"][self.kind]
        entries, present = (take_rows(cells, lanes.items).mT for cells in grid[:2])
        codes = take_rows(self.embed(batch.codes[self.kind]), entries)
        initial = self.computer.initial_state(lanes.items.shape[1])

        def code(own: HistoryWriter, old: ComputerState, slot: tuple) -> tuple[ComputerState, None]:
            vectors, real = slot
            return _select(real, own.computer(old, vectors), old), None

        def visit(
            own: HistoryWriter, old: ComputerState, slot: tuple
        ) -> tuple[ComputerState, PyTree]:
            restarts, row = slot
            new = scan(own, code, _select(restarts, initial, old), row)[0]
            return new, new

        states = scan(self, visit, initial, (lanes.places == 0, (codes, present)))[1]
        return jax.tree.map(lambda leaf: take_rows(by_visit(leaf, batch), batch.newest), states)


def _select(mask: Bool[Array, " lanes"], yes: ComputerState, no: ComputerState) -> ComputerState:
    return jax.tree.map(functools.partial(jnp.where, mask[:, None, None]), yes, no)


class _State(NamedTuple):
    hidden: Float[Array, "examples beams kinds*width"]
    reads: Float[Array, "examples beams kinds*width"]
    read_weights: list[Weights]


class DMNC(SetDecoder):
    """The whole model: a computer for each of `clinical_kinds`, and a GRU that decodes drugs."""

    config: DMNCConfig

    def setup(self) -> None:
        width, kinds = self.config.width, clinical_kinds(self.sizes)
        self.write = {kind: HistoryWriter(self.config, kind, self.sizes[kind]) for kind in kinds}
        self.tokens = self.param("tokens", nn.initializers.normal(1.0), (self.labels + 1, width))
        self.gru, self.recall = GRUCell(), nn.Dense(len(kinds) * width)
        self.interface = nn.Dense(len(kinds) * (width + READ_CONTROLS))
        self.output = nn.Dense(self.labels + 1)

    def encode(self, context: PyTree, batch: VisitBatch) -> tuple[list[Memory], _State]:
        computers = [write(batch) for write in self.write.values()]
        return [computer.memory for computer in computers], _State(
            jnp.concatenate([computer.controller for computer in computers], axis=2),
            jnp.concatenate([computer.read for computer in computers], axis=2),
            [computer.read_weights for computer in computers],
        )

    def step(
        self, encoded: list[Memory], state: _State, tokens: Tokens, decoded: Decoded
    ) -> tuple[_State, LogProbabilities]:
        """Takes one step. Decoding never writes, so the beams share each memory as read heads."""
        inputs = jnp.concatenate([take_rows(self.tokens, tokens), state.reads], axis=2)
        hidden = self.gru(state.hidden, inputs)
        controls = jnp.split(self.interface(hidden), len(encoded), axis=2)
        weights = list(map(Memory.address, encoded, state.read_weights, controls, strict=True))
        reads = jnp.concatenate([*map(Memory.read, encoded, weights, strict=True)], axis=2)
        logits = self.output(hidden + self.recall(reads))
        return _State(hidden, reads, weights), nn.log_softmax(logits)


SPEC = ModelSpec(
    name="dmnc",
    task=MedicationTask(),
    config=DMNCConfig,
    module=DMNC,
    priors=lambda training, interactions, config: sequence_priors(training),
    batcher=batcher_with(Forward, CodePadding),
    preset=lambda dataset: {"learning_rate": 0.004, "decoding": "half"},
)
