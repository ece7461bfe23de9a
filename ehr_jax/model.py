"""The one interface between the trainer and a model."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ehr_jax.batching.packer import Budget, Packer, PatientIndices
from ehr_jax.batching.visit_batch import VisitBatcher
from ehr_jax.errors import UserError
from ehr_jax.settings import Settings
from ehr_jax.task import Examples, Task

Logits = Float[Array, "examples labels"]
Loss = Float[Array, ""]
_UNLIFTED_LOG_ODDS = -3.0


class Output(NamedTuple):
    """A row of logits for each example slot, and a penalty that is added to the loss."""

    logits: Logits
    penalty: Loss | float = 0.0


class Lesson(NamedTuple):
    """A training batch's targets. Only a loss sees them. Padding is not scored."""

    truth: Bool[Array | np.ndarray, "examples labels"]
    scored: Bool[Array | np.ndarray, " examples"]
    epoch: Int[Array | np.ndarray, ""]

    def mean(self, losses: Float[Array, " examples"]) -> Loss:
        """The mean of the scored examples' losses."""
        count = jnp.maximum(self.scored.sum(dtype=losses.dtype), 1)
        return jnp.where(self.scored, losses, 0.0).sum() / count


def cross_entropy(logits: Array, truth: Array | np.ndarray) -> Float[Array, "*examples"]:
    """Sigmoid cross-entropy, summed over labels. It needs one softplus where Optax's needs two."""
    return (nn.softplus(logits) - logits * truth.astype(logits.dtype)).sum(axis=-1)


def rarity_lift(log_odds: Float[Any, " labels"], rarity: float) -> Float[Any, " labels"]:
    """Offsets for logits that rank rare labels above equally likely common ones.

    Ranking by probability alone names the commonest codes far more often than they occur.
    """
    return rarity * (_UNLIFTED_LOG_ODDS - log_odds)


def set_logits(chosen: Bool[Array, "examples labels"], probabilities: Array) -> Logits:
    """Logits for a model that decodes a set itself, whose score is (chosen + probability) / 2.

    `decoding=half` then recovers the set, which ranks first.
    """
    score = (chosen.astype(probabilities.dtype) + jnp.clip(probabilities, 1e-6, 1 - 1e-6)) / 2
    return jnp.log(score) - jnp.log1p(-score)


class Heatmap(NamedTuple):
    """Inner quantities of a model for one patient, for the explanation page."""

    title: str
    caption: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "rows columns"]


class Model(nn.Module):
    """A pure function of parameters, priors and a batch.

    It is training when it has the random stream `noise`. A grid search may trace the config's
    floats, so Python must not branch on them.

    Attributes:
        config: The model's frozen config.
        sizes: The vocabulary size of each kind of code.
        label_kind: The kind that it predicts.
        empty_targets: Whether it is trained on empty sets, and so may decode one.
    """

    config: Any
    sizes: Mapping[str, int]
    label_kind: str
    empty_targets: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def labels(self) -> int:
        """How many labels there are."""
        return self.sizes[self.label_kind]

    def context(self, priors: PyTree) -> PyTree:
        """All that does not depend on the batch. Scoring computes it once."""
        return priors

    def predict(self, context: PyTree, batch: PyTree) -> Output:
        """The logits of the batch's examples. Every model defines this."""
        raise NotImplementedError

    def __call__(self, priors: PyTree, batch: PyTree) -> Output:
        return self.predict(self.context(priors), batch)

    def loss(self, priors: PyTree, batch: PyTree, lesson: Lesson) -> Loss:
        """Mean cross-entropy (SHGT's equation 10 and CSRec's 15), plus the penalty."""
        logits, penalty = self(priors, batch)
        return lesson.mean(cross_entropy(logits, lesson.truth)) + penalty

    def pretraining_loss(self, priors: PyTree, batch: PyTree, lesson: Lesson) -> Loss:
        """The loss of the `pretraining_epochs`, for a model that has such a stage."""
        raise UserError("This model has no pretraining. Leave pretraining_epochs at 0.")

    @nn.nowrap
    def training_examples(self, training: Examples) -> Examples:
        """What to train on. A model may draw more examples from the training patients."""
        return training

    @nn.nowrap
    def ranking_offsets(self, priors: PyTree) -> Sequence[float]:
        """What `predict` adds to each label's logit only to rank it, which calibration undoes."""
        return ()

    @staticmethod
    def facts(priors: PyTree, labels: Sequence[str]) -> dict[str, Any]:
        """What users should know of the priors. It is printed, and saved with the metrics."""
        return {}

    @staticmethod
    def heatmaps(sown: PyTree, batch: PyTree, example: Examples) -> list[Heatmap]:
        """Inner quantities for one patient's page, from what `predict` sows for that batch."""
        return []


class Batcher(Protocol):
    """Turns the patients of some examples into a model's input."""

    packer: Packer

    def batch(
        self, patients: PatientIndices, budget: Budget
    ) -> tuple[PyTree, Int[np.ndarray, " slots"]]:
        """The arrays, shaped by the budget alone, and the example in each slot; -1 for none."""


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """All that the trainer needs to know of a model. `register` has an example.

    Attributes:
        config: The config dataclass, with defaults.
        module: The `Model` class.
        priors: Makes fixed arrays, such as graphs, from the training examples, the task's
            `knowledge` (for drugs, the `Interactions`) and the config.
        batcher: Makes a `Batcher` from examples and a batch size.
        preset: A dataset's departures from the default settings, training ones included.
        variants: Named departures from the preset.
        fit: Takes the place of gradient descent. It returns parameters, given the module, the
            priors, the training examples and a seed.
    """

    name: str
    task: Task
    config: type
    module: type[Model]
    priors: Callable[[Examples, Any, Any], PyTree] = lambda training, knowledge, config: {}
    batcher: Callable[[Examples, int], Batcher] = VisitBatcher
    preset: Callable[[str], Settings] = lambda dataset: {}
    variants: Mapping[str, Settings] = dataclasses.field(default_factory=dict)
    fit: Callable[[Model, PyTree, Examples, int], PyTree] | None = None
