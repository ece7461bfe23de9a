"""The training loop: epochs of jitted steps, with early stopping for each member."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Float, PyTree

from ehr_jax.batching.packer import Budget, PatientIndices
from ehr_jax.config.run import OPTIMIZER_KNOBS, RunConfig
from ehr_jax.errors import UserError
from ehr_jax.model import Lesson
from ehr_jax.task import Examples
from ehr_jax.training import devices, steps
from ehr_jax.training.history import History
from ehr_jax.training.scoring import build_model
from ehr_jax.training.seeds import OverSeeds, groups, part

PerMember = Float[np.ndarray, " members"]
Validate = Callable[[PyTree, steps.Knobs], PerMember]
_TIMED_STEPS = 3


@dataclasses.dataclass
class Progress:
    """All that resuming needs. Every array has a leading axis of members.

    Attributes:
        states: One for each group of members that is mapped together.
    """

    states: list[steps.State]
    best_params: PyTree
    history: History

    def leaves(self) -> list[np.ndarray]:
        """The states, whatever the groups were."""
        by_group = (jax.tree.leaves(devices.fetch(state)) for state in self.states)
        return [np.concatenate(leaf) for leaf in zip(*by_group, strict=True)]


class Trainer:
    """Trains a member for each of `points` and each of the config's seeds, in that order.

    `expect` hears, a few steps into a long first epoch, how many seconds it will take.
    """

    def __init__(
        self,
        config: RunConfig,
        priors: PyTree,
        training: Examples,
        points: Sequence[Mapping[str, float]] = ({},),
        *,
        expect: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self._model = build_model(config, training.inputs.vocabularies)
        examples = self._model.training_examples(training)
        self._examples = examples = examples.where(examples.scored)
        self._config, self._priors = config, devices.everywhere(priors)
        self._expect = expect
        self._batcher = config.spec.batcher(examples, config.training.batch_size)
        values = [config.settings | dict(point) for point in points for _ in config.seeds]
        self._members = steps.Member(
            np.array(config.seeds * len(points), np.int32),
            {
                name: np.array([member[name] for member in values], np.float32)
                for name in (*OPTIMIZER_KNOBS, *points[0])
            },
        )
        self._groups = groups(len(values))
        bound = self._model, config.training
        brief = not config.training.pretraining_epochs  # Such a model may fit its start, too.
        self._initialize = OverSeeds(functools.partial(steps.initialize, *bound), once=brief)
        self._step, self._pretraining_step = (
            OverSeeds(functools.partial(steps.train_step, *bound, method), donate=True)
            for method in ("loss", "pretraining_loss")
        )

    def _plan(self, epoch: int) -> list[tuple[PatientIndices, Budget]]:
        """Shuffled by the epoch alone: all members share batches, so they can share shapes."""
        everyone = np.ones(len(self._examples.inputs.lengths), bool)
        return self._batcher.packer.plan(everyone, np.random.default_rng(epoch))

    def batches(self, epoch: int) -> Iterator[tuple[PyTree, Lesson]]:
        for patients, budget in self._plan(epoch):
            inputs, slots = self._batcher.batch(patients, budget)
            truth = self._examples.targets[slots].astype(bool).toarray()
            yield inputs, Lesson(truth, slots >= 0, np.array(epoch, np.int32))

    def start(self) -> Progress:
        config, seeds = self._config, self._members.seed
        history = History([[] for _ in seeds], [[] for _ in seeds])
        if fit := config.spec.fit:
            start, priors = time.perf_counter(), devices.fetch(self._priors)
            fitted = [fit(self._model, priors, self._examples, int(seed)) for seed in seeds]
            history.train_s = time.perf_counter() - start
            return Progress([], jax.tree.map(lambda *leaves: np.stack(leaves), *fitted), history)
        first = next(self.batches(0))
        states = [
            self._initialize(part(self._members, g), self._priors, *first) for g in self._groups
        ]
        progress = Progress(states, None, history)
        history.compile_s = self._initialize.compile_s
        if config.training.pretraining_epochs:
            for epoch in range(config.training.pretraining_epochs):
                self._descend(self._pretraining_step, progress, epoch, range(len(seeds)))
            history.steps.clear()
            restart = OverSeeds(functools.partial(steps.restart, config.training), once=True)
            progress.states = [restart(state.params) for state in progress.states]
        served = (devices.fetch(state.served) for state in progress.states)
        progress.best_params = jax.tree.map(lambda *leaves: np.concatenate(leaves), *served)
        return progress

    def resume(self, leaves: list[np.ndarray], best_params: PyTree, history: History) -> Progress:
        shape = jax.eval_shape(functools.partial(steps.restart, self._config.training), best_params)
        state = jax.tree.unflatten(jax.tree.structure(shape), leaves)
        return Progress([part(state, group) for group in self._groups], best_params, history)

    def train_epoch(self, progress: Progress, running: Sequence[int] = (0,)) -> PerMember:
        """Takes an epoch's steps, and returns the mean loss; NaN for a group that has stopped."""
        return self._descend(self._step, progress, progress.history.epochs, running)

    def _descend(
        self, step: OverSeeds, progress: Progress, epoch: int, running: Sequence[int]
    ) -> PerMember:
        history, states = progress.history, progress.states
        start, compiled_before = time.perf_counter(), step.compile_s
        taken = history.steps[-1] if history.steps else 0
        members = {place: part(self._members, group) for place, group in self._active(running)}
        losses: dict[int, list] = {place: [] for place in members}
        for batch in self.batches(epoch):
            parts = [(member, states[place]) for place, member in members.items()]
            stepped = step.each(parts, np.int32(taken), self._priors, *batch)
            for place, (own, loss) in zip(losses, stepped, strict=True):
                members[place], states[place] = own
                losses[place].append(loss)
            taken += 1
            if taken == _TIMED_STEPS and step is self._step:
                jax.block_until_ready(states)
                spent = time.perf_counter() - start - (step.compile_s - compiled_before)
                self._expect(spent / taken * len(self._plan(epoch)))
        mean_loss = np.full(len(self._members.seed), np.nan)
        for place, own_losses in losses.items():
            mean_loss[self._groups[place]] = np.mean(devices.fetch(own_losses), axis=0)
        compiling = step.compile_s - compiled_before
        history.steps.append(taken)
        history.compile_s += compiling
        history.train_s += time.perf_counter() - start - compiling
        return mean_loss

    def _active(self, running: Sequence[int]) -> list[tuple[int, range]]:
        return [(place, group) for place, group in enumerate(self._groups) if {*group} & {*running}]

    def epochs(self, progress: Progress, validate: Validate) -> Iterator[None]:
        """Advances `progress` until every member has stopped, yielding after each epoch.

        A stopped member rides along with its group, but nothing more of it is recorded.
        """
        history = progress.history
        if self._config.spec.fit:
            history.validation = [[float(score)] for score in validate(progress.best_params, {})]
            history.steps.append(0)
            return
        while running := history.running(self._config.training):
            loss = self.train_epoch(progress, running)
            for place, group in self._active(running):
                served = progress.states[place].served
                scores = validate(served, part(self._members.knobs, group))
                for member in sorted({*group} & {*running}):
                    own = member - group.start
                    self._record(history, member, loss[member], scores[own])
                    if np.argmax(history.validation[member]) + 1 == history.epochs:
                        trees = progress.best_params, devices.fetch(served)
                        for best, latest in zip(*map(jax.tree.leaves, trees), strict=True):
                            best[member] = latest[own]
            yield

    def _record(self, history: History, member: int, loss: float, score: float) -> None:
        if not np.isfinite(loss + score):
            seed, knobs = self._members
            raise UserError(
                f"Seed {seed[member]} reached a non-finite loss or score in epoch "
                f"{history.epochs}. Lower learning_rate (now {knobs['learning_rate'][member]:g})."
            )
        history.loss[member].append(float(loss))
        history.validation[member].append(float(score))
