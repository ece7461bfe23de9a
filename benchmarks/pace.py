"""How fast a model trains, from a few seconds of the real trainer's steps."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ehr_jax.config.run import RunConfig
from ehr_jax.model import Lesson
from ehr_jax.task import Examples
from ehr_jax.training.scoring import Scorer, new_chunks
from ehr_jax.training.trainer import Trainer


class Pace(NamedTuple):
    """`examples` and `steps` are an epoch's. Its seconds include batching, but not compiling."""

    examples: int
    steps: int
    epoch_s: float
    compile_s: float
    initialize_s: float


class _ShortEpochs(Trainer):
    """Takes an epoch's first `steps`, or one of each shape if that is None."""

    steps: int | None = 1
    examples_seen = 0

    def batches(self, epoch: int) -> Iterator[tuple[Any, Lesson]]:
        batches = super().batches(epoch)
        if self.steps is None:
            batches = iter({_shapes(batch): batch for batch in batches}.values())
        for inputs, lesson in itertools.islice(batches, self.steps):
            self.examples_seen += int(lesson.scored.sum())
            yield inputs, lesson


def measure_pace(config: RunConfig, priors: Any, examples: Examples, seconds: float) -> Pace:
    trainer = _ShortEpochs(config, priors, examples)
    sizes = [int(lesson.scored.sum()) for _, lesson in Trainer.batches(trainer, 0)]
    start = time.perf_counter()
    state = trainer.start()
    initialize_s = time.perf_counter() - start - state.history.compile_s - state.history.train_s
    trainer.steps = None
    state, _ = trainer.train_epoch(state)

    warm_s, trainer.examples_seen, trainer.steps = state.history.train_s, 0, 2
    while state.history.train_s - warm_s < seconds:
        state, _ = trainer.train_epoch(state)
        trainer.steps = min(2 * trainer.steps, len(sizes))
    epoch_s = (state.history.train_s - warm_s) * sum(sizes) / trainer.examples_seen
    return Pace(sum(sizes), len(sizes), epoch_s, state.history.compile_s, initialize_s)


def probabilities(config: RunConfig, priors: Any, params: Any, examples: Examples) -> np.ndarray:
    """The first member's scores, to compare with a twin's."""
    scorer = Scorer(config.module(examples.inputs.vocabularies), priors)
    members = scorer.load(params)
    return np.concatenate([scorer(members, chunk)[0] for chunk in new_chunks(config, examples)])


def _shapes(batch: Any) -> tuple:
    return tuple(leaf.shape for leaf in jax.tree.leaves(batch))
