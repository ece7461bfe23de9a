"""How training has gone, and whether it should go on."""

import dataclasses

import numpy as np

from ehr_jax.config.run import TrainingConfig


@dataclasses.dataclass
class History:
    """A member's curves end at the epoch where it stopped.

    Attributes:
        steps: The steps taken by the end of each epoch.
        loss: For each member, each epoch's mean training loss; empty without gradient descent.
        validation: For each member, each epoch's selection metric.
        train_s: Time in steps and batching, without compilation, validation or checkpoints.
    """

    loss: list[list[float]]
    validation: list[list[float]]
    steps: list[int] = dataclasses.field(default_factory=list)
    train_s: float = 0.0
    compile_s: float = 0.0

    @property
    def epochs(self) -> int:
        return len(self.steps)

    @property
    def best_epochs(self) -> list[int]:
        """Counted from 1. Ties go to the earliest."""
        return [int(np.argmax(curve)) + 1 for curve in self.validation]

    def running(self, config: TrainingConfig) -> list[int]:
        """The indices of the members that have not stopped."""
        if not self.epochs:
            return list(range(len(self.loss)))
        return [
            member
            for member, best in enumerate(self.best_epochs)
            if self.epochs < config.epochs
            and (
                self.epochs - best < config.patience
                or self.steps[-1] - self.steps[best - 1] < config.patience_steps
            )
        ]
