"""This task's forms of the models that serve both."""

import jax.numpy as jnp
from jaxtyping import Array

from csrec_jax.references import repeated, repeated_if_any
from csrec_jax.task import MedicationTask
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.model import Logits, set_logits
from ehr_jax.models import gbdt, lr, references, retain


class Repeat(references.Reference):
    """Prescribes what the previous visit did."""

    def logits(self, recency: Array, frequency: Array, batch: VisitBatch) -> Logits:
        later = jnp.asarray(batch.positions)[batch.newest] > 0
        return self._logits(recency > 0, later, frequency)

    def _logits(self, previous: Array, known: Array, frequency: Array) -> Logits:
        if self.empty_targets:
            return set_logits(repeated(previous, known, frequency), frequency[None])
        return set_logits(repeated_if_any(previous, frequency), frequency[None])


class Frequency(Repeat):
    """Prescribes the same to everyone."""

    def logits(self, recency: Array, frequency: Array, batch: VisitBatch) -> Logits:
        nothing = jnp.zeros(recency.shape, bool)
        return self._logits(nothing, nothing[:, 0], frequency)


_TASK = MedicationTask()
FREQUENCY = references.spec("frequency", _TASK, Frequency, 0, {"decoding": "half"})
REPEAT = references.spec("repeat", _TASK, Repeat, 0, {"decoding": "half"})
GBDT = gbdt.spec(_TASK, {"decay": 0.4, "decoding": "jaccard"})
LR = lr.spec(_TASK, lr.VisitLR, lambda dataset: {"c": 0.1} if dataset == "diabetes130" else {})
RETAIN = retain.spec(_TASK, {"width": 64, "learning_rate": 0.002})
