"""One logistic regression for each label, on a bag of codes.

Drugs are predicted from the newest visit's diagnoses and procedures, and diagnoses from every code
in the history.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy import sparse

from ehr_jax.baselines.logistic import fit_logistic
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.sets import multi_hot
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import require
from ehr_jax.task import Examples, Task
from ehr_jax.visits import ranges


@dataclasses.dataclass(frozen=True)
class LRConfig:
    """`c` is the weight of the summed log-loss against ½‖w‖²."""

    c: float = 1.0

    def __post_init__(self) -> None:
        require(self, "c", self.c > 0, "above 0")


class LR(Model):
    config: LRConfig

    @property
    def reads_history(self) -> bool:
        return self.label_kind != "medication"

    @property
    def kinds(self) -> list[str]:
        present = sorted(kind for kind, size in self.sizes.items() if size)
        return [kind for kind in present if self.reads_history or kind != self.label_kind]

    def design(self, examples: Examples) -> sparse.csr_array:
        """For fitting: a one, then whether the example has each code."""
        inputs, rows = examples.inputs, examples.rows
        counts = inputs.position[rows] * self.reads_history + 1
        window = np.ones(counts.sum()), ranges(rows + 1 - counts, counts), np.r_[0, counts.cumsum()]
        visits = sparse.csr_array(window, shape=(len(rows), len(inputs)))
        bags = [visits @ inputs.codes[kind].astype(bool) > 0 for kind in self.kinds]
        return sparse.hstack([sparse.csr_array(np.ones((len(rows), 1), bool)), *bags], format="csr")

    def features(self, batch: VisitBatch) -> Float[Array, "examples features"]:
        """`design`, for a batch."""
        visits = (batch.seen if self.reads_history else batch.ago == 0).astype(float)
        counts = [
            visits @ multi_hot(batch.codes[kind], batch.visits, self.sizes[kind])
            for kind in self.kinds
        ]
        return jnp.hstack([jnp.ones((len(visits), 1)), *counts]).clip(max=1)

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        features = self.features(batch)
        shape = features.shape[1], self.labels
        return Output(features @ self.param("weights", nn.initializers.zeros, shape))


def _fit(model: Model, priors: PyTree, examples: Examples, seed: int) -> PyTree:
    assert isinstance(model, LR)
    return {"weights": fit_logistic(model.design(examples), examples.truth, model.config.c)}


def spec(task: Task) -> ModelSpec:
    return ModelSpec(
        name="lr",
        task=task,
        config=LRConfig,
        module=LR,
        preset=lambda dataset: {"c": 0.1} if task.recommends and dataset == "diabetes130" else {},
        fit=_fit,
    )
