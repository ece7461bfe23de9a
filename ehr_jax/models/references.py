"""The two references as models, so that they too can predict and explain.

A task's own subclass turns a history and the labels' frequency into logits, with the same
function that scores the reference beside every result.
"""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.code_sets import pad
from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch, VisitBatch, batcher_with
from ehr_jax.model import Logits, Model, ModelSpec, Output
from ehr_jax.settings import Settings
from ehr_jax.task import Examples, Task


@dataclasses.dataclass(frozen=True)
class NoSettings:
    """The config of a model that has nothing to set."""


class Reference(Model):
    """Scores labels by their frequency in training, and by the patient's own history of them."""

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        frequency = self.param("frequency", nn.initializers.zeros, (self.labels,))
        return Output(self.logits(batch.parts["recency"], frequency, batch))

    def logits(
        self,
        recency: Float[Array, "examples labels"],
        frequency: Float[Array, " labels"],
        batch: VisitBatch,
    ) -> Logits:
        """The reference's logits, given `Examples.recency`."""
        raise NotImplementedError


def spec(
    name: str, task: Task, module: type[Reference], decay: float, preset: Settings
) -> ModelSpec:
    """A reference that reads a history with this decay for each visit since."""

    class Recency(Part):
        name: ClassVar[str] = "recency"

        def __init__(self, examples: Examples) -> None:
            super().__init__(examples)
            self._recency, self._example = examples.recency(decay), examples.of_row

        def build(self, rows: UnpaddedBatch, budget: Budget) -> Float[np.ndarray, "slots labels"]:
            own = self._recency[self._example[rows.visits[rows.newest]]]
            return pad(own.toarray(), max(budget["examples"], 1), 0)

    batcher = batcher_with(Recency)
    return ModelSpec(
        name, task, NoSettings, module, batcher=batcher, preset=lambda _: preset, fit=_count
    )


def _count(model: Model, priors: PyTree, training: Examples, seed: int) -> PyTree:
    return {"frequency": training.frequency.astype(np.float32)}
