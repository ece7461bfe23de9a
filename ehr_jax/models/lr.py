"""One logistic regression for each label, on a bag of codes."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy import sparse

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.sets import multi_hot
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.models.logistic import fit_logistic
from ehr_jax.settings import Settings, require
from ehr_jax.task import Examples, Task


@dataclasses.dataclass(frozen=True)
class LRConfig:
    """The settings of `lr`. `c` weighs the summed log-loss against the penalty ½‖w‖²."""

    c: float = 1.0

    def __post_init__(self) -> None:
        require(self, "c", self.c > 0, "above 0")


class LR(Model):
    """Logistic regressions on which codes occur anywhere in the history."""

    config: LRConfig

    reads_history: ClassVar[bool] = True

    @property
    def kinds(self) -> list[str]:
        """The kinds of code that the model reads, in the order of their weights."""
        present = sorted(kind for kind, size in self.sizes.items() if size)
        return [
            kind for kind in present if self.reads_history or not kind.endswith(self.label_kind)
        ]

    def design(self, examples: Examples) -> sparse.csr_array:
        """The design matrix: a column of ones, then whether an example has each code."""
        visits = examples.windows(decay=float(self.reads_history))
        bags = [visits @ examples.inputs.codes[kind].astype(bool) > 0 for kind in self.kinds]
        ones = sparse.csr_array(np.ones((len(examples), 1), bool))
        return sparse.hstack([ones, *bags], format="csr")

    def features(self, batch: VisitBatch) -> Float[Array, "examples features"]:
        """The rows of `design` for a batch's examples, as a dense array."""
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


class VisitLR(LR):
    """Logistic regressions on the newest visit's codes, without those of the labels' kind."""

    reads_history: ClassVar[bool] = False


def _fit(model: Model, priors: PyTree, examples: Examples, seed: int) -> PyTree:
    assert isinstance(model, LR)
    return {"weights": fit_logistic(model.design(examples), examples.targets, model.config.c)}


def spec(task: Task, module: type[LR], preset: Callable[[str], Settings]) -> ModelSpec:
    """The `lr` model for a task. `preset` gives a dataset's departures from the defaults."""
    return ModelSpec("lr", task, LRConfig, module, preset=preset, fit=_fit)
