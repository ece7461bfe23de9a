"""The plus network for drugs: decoded for the best expected Jaccard, under a target DDI rate."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from csrec_jax.ddi import Interacting, ddi_priors, interacting_pairs
from csrec_jax.task import MedicationTask
from ehr_jax.batching.features import Turnover
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.model import Lesson, Logits, Loss, ModelSpec, Output, cross_entropy
from ehr_jax.models import plus
from ehr_jax.settings import require
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

_EXCESS_WEIGHT = 2.0
_PRESET = {
    "learning_rate": 0.008,
    "dropout": 0.2,
    "code_dropout": 0,  # A missing diagnosis is the best sign that its drug has stopped.
    "shrinking": 0.005,
    "decoding": "jaccard",
}


@dataclasses.dataclass(frozen=True)
class CSRecPlusConfig(plus.PlusConfig):
    """The settings of `csrec_plus`, beyond those of `PlusConfig`.

    Attributes:
        target_ddi: The DDI rate above which training is penalised; 1 for no penalty.
        turnover: Whether to read how many codes a visit has gained, kept and lost.
    """

    target_ddi: float = 1.0
    turnover: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "target_ddi", 0 <= self.target_ddi <= 1, "from 0 to 1")


def soft_ddi_rate(logits: Logits, ddi: Interacting, lesson: Lesson) -> Loss:
    """Returns a differentiable estimate of the DDI rate, pooled over the batch's examples.

    Membership of a recommended set is a sigmoid. It is one half for a drug with 0.6 of the highest
    probability, which is near where decoding cuts.
    """
    logs = nn.log_sigmoid(logits)
    cut = jax.lax.stop_gradient(logs.max(axis=1, keepdims=True)) + float(np.log(0.6))
    chosen = nn.sigmoid(10 * (logs - cut))
    pairs = chosen.sum(axis=1) ** 2 - (chosen**2).sum(axis=1)
    return lesson.mean(interacting_pairs(chosen, ddi)) / (lesson.mean(pairs) + 1e-3)


class CSRecPlus(plus.Plus):
    """The plus network for drugs. Its loss penalises a DDI rate above the target."""

    config: CSRecPlusConfig

    def predict(self, context: plus.Context, batch: VisitBatch) -> Output:
        parts = dict(batch.parts)
        if not self.config.turnover:
            del parts[Turnover.name]
        return super().predict(context, batch._replace(parts=parts))

    def loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        logits, penalty = self(priors, batch)
        rate = soft_ddi_rate(logits, priors["ddi"], lesson)
        excess = jnp.maximum(rate - self.config.target_ddi, 0)
        return lesson.mean(cross_entropy(logits, lesson.truth)) + penalty + _EXCESS_WEIGHT * excess


def _priors(training: Examples, interactions: Interactions, config: CSRecPlusConfig) -> PyTree:
    return plus.priors(training) | ddi_priors(training, interactions)


SPEC = ModelSpec(
    name="csrec_plus",
    task=MedicationTask(),
    config=CSRecPlusConfig,
    module=CSRecPlus,
    priors=_priors,
    batcher=batcher_with(*plus.PARTS, Turnover),
    preset=lambda dataset: plus.PRESET | _PRESET,
    variants=plus.VARIANTS
    | {
        "no_turnover": {"turnover": False},
        "no_other_drugs": {"other_medications": False},
        "threshold": {"decoding": "threshold"},
    },
)
