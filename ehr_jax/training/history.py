"""How training has gone, and whether it should go on."""

import dataclasses
from typing import Self

import numpy as np

from ehr_jax.config.training import TrainingConfig


@dataclasses.dataclass(frozen=True)
class History:
    """Each member's learning curves, which end at the epoch where it stopped.

    Attributes:
        loss: For each member, each epoch's mean training loss; empty without gradient descent.
        validation: For each member, each epoch's selection metric.
        steps: The steps taken by the end of each epoch.
        train_s: Time in steps and batching, without compilation, validation or checkpoints.
    """

    loss: list[list[float]]
    validation: list[list[float]]
    steps: list[int] = dataclasses.field(default_factory=list)
    train_s: float = 0.0
    compile_s: float = 0.0

    @property
    def epochs(self) -> int:
        """How many epochs are done."""
        return len(self.steps)

    @property
    def best_epochs(self) -> list[int]:
        """Each member's best epoch, counted from 1. Ties go to the earliest."""
        return [int(np.argmax(curve)) + 1 for curve in self.validation]

    def with_time(self, train_s: float = 0.0, compile_s: float = 0.0) -> Self:
        """The history with these seconds added."""
        train_s, compile_s = self.train_s + train_s, self.compile_s + compile_s
        return dataclasses.replace(self, train_s=train_s, compile_s=compile_s)

    def of_members(self, members: range) -> Self:
        """The curves of these members alone."""
        own = slice(members.start, members.stop)
        return dataclasses.replace(self, loss=self.loss[own], validation=self.validation[own])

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
