"""This task's forms of the models that serve both."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.model import Logits
from ehr_jax.models import gbdt, lr, references, retain
from ehr_jax.task import REPEAT_DECAY, Examples
from shgt_jax.task import DiagnosisTask, every_prefix, reference_scores


class Repeat(references.Reference):
    """Ranks the patient's own codes first, the most recent highest."""

    def logits(self, recency: Array, frequency: Array, batch: VisitBatch) -> Logits:
        return jnp.log(reference_scores(recency, frequency))


class Frequency(Repeat):
    """Ranks codes by their frequency alone."""

    def logits(self, recency: Array, frequency: Array, batch: VisitBatch) -> Logits:
        return super().logits(jnp.zeros_like(recency), frequency, batch)


class PrefixGBDT(gbdt.GBDT):
    """Trains on every visit after the first, not on the last alone."""

    @nn.nowrap
    def training_examples(self, training: Examples) -> Examples:
        return every_prefix(training)


_TASK = DiagnosisTask()
FREQUENCY = references.spec("frequency", _TASK, Frequency, 0, {})
REPEAT = references.spec("repeat", _TASK, Repeat, REPEAT_DECAY, {})
GBDT = gbdt.spec(_TASK, {"rarity": 0.12}, PrefixGBDT)
LR = lr.spec(_TASK, lr.LR, lambda dataset: {})
RETAIN = retain.spec(_TASK, {"width": 128, "learning_rate": 0.004})
