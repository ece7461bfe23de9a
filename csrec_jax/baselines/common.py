"""This task's forms of the models that serve both."""

import jax.numpy as jnp
from jaxtyping import Array

from csrec_jax.task import MedicationTask, repeated
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.model import Logits, set_logits
from ehr_jax.models import gbdt, lr, references, retain


class Repeat(references.Reference):
    """Prescribes what the previous visit did."""

    def logits(self, recency: Array, frequency: Array, batch: VisitBatch) -> Logits:
        return set_logits(repeated(recency > 0, frequency), frequency[None])


class Frequency(Repeat):
    """Prescribes the usual drugs to everyone."""

    def logits(self, recency: Array, frequency: Array, batch: VisitBatch) -> Logits:
        return super().logits(jnp.zeros_like(recency), frequency, batch)


_TASK = MedicationTask()
FREQUENCY = references.spec("frequency", _TASK, Frequency, 0, {"decoding": "half"})
REPEAT = references.spec("repeat", _TASK, Repeat, 0, {"decoding": "half"})
GBDT = gbdt.spec(_TASK, {"decay": 0.4, "decoding": "jaccard"})
LR = lr.spec(_TASK, lr.VisitLR, lambda dataset: {"c": 0.1} if dataset == "diabetes130" else {})
RETAIN = retain.spec(_TASK, {"width": 64, "learning_rate": 0.002})
