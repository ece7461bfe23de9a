"""This task's forms of the models that serve both."""

from csrec_jax.task import MedicationTask
from ehr_jax.models import gbdt, lr, references, retain

_TASK = MedicationTask()
FREQUENCY, REPEAT = references.specs(_TASK)
GBDT = gbdt.spec(_TASK, {"decay": 0.4, "decoding": "jaccard"})
LR = lr.spec(_TASK, lr.VisitLR, lambda dataset: {"c": 0.1} if dataset == "diabetes130" else {})
RETAIN = retain.spec(_TASK, {"width": 64, "learning_rate": 0.002})
