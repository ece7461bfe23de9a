"""The two references as models, so that they too can predict and explain."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.sets import multi_hot
from ehr_jax.model import Model, ModelSpec, Output, set_logits
from ehr_jax.task import REPEAT_DECAY, Examples, Task


@dataclasses.dataclass(frozen=True)
class NoSettings:
    pass


class Frequency(Model):
    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        frequency = self.param("frequency", nn.initializers.zeros, (self.labels,))[None]
        own = self.history(batch)
        if self.label_kind == "diagnosis":
            return Output(jnp.log(own + frequency))
        usual = (frequency > 0.5) | (jnp.arange(self.labels) == frequency.argmax())[None]
        chosen = jnp.where(own.any(axis=1, keepdims=True), own > 0, usual)
        return Output(set_logits(chosen, frequency))

    def history(self, batch: VisitBatch) -> Float[Array, "examples labels"]:
        return jnp.zeros((len(batch.newest), self.labels))


class Repeat(Frequency):
    def history(self, batch: VisitBatch) -> Float[Array, "examples labels"]:
        visits = multi_hot(batch.codes[self.label_kind], batch.visits, self.labels)
        if self.label_kind == "diagnosis":
            return jnp.where(batch.seen, REPEAT_DECAY**batch.ago, 0.0) @ visits
        return visits[batch.newest]


def _count(model: Model, priors: PyTree, training: Examples, seed: int) -> PyTree:
    return {"frequency": training.frequency.astype(np.float32)}


def specs(task: Task) -> list[ModelSpec]:
    preset = {"decoding": "half"} if task.recommends else {}
    return [
        ModelSpec(name, task, NoSettings, module, preset=lambda dataset: preset, fit=_count)
        for name, module in {"frequency": Frequency, "repeat": Repeat}.items()
    ]
