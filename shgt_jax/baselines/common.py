"""This task's forms of the models that serve both."""

import flax.linen as nn

from ehr_jax.models import gbdt, lr, references, retain
from ehr_jax.task import Examples
from shgt_jax.task import DiagnosisTask, every_prefix


class PrefixGBDT(gbdt.GBDT):
    """Trains on every visit after the first, not on the last alone."""

    @nn.nowrap
    def training_examples(self, training: Examples) -> Examples:
        return every_prefix(training)


_TASK = DiagnosisTask()
FREQUENCY, REPEAT = references.specs(_TASK)
GBDT = gbdt.spec(_TASK, {"rarity": 0.12}, PrefixGBDT)
LR = lr.spec(_TASK, lr.LR, lambda dataset: {})
RETAIN = retain.spec(_TASK, {"width": 128, "learning_rate": 0.004})
