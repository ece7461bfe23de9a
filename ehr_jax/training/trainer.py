"""The training loop: epochs of jitted steps, with early stopping for each member.

Each method takes a state and returns the next. Steps reuse the old state's device memory, so it
must not be used again.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Float, PyTree

from ehr_jax.batching.packer import Budget, PatientIndices
from ehr_jax.config.run import RunConfig
from ehr_jax.config.training import OPTIMIZER_SETTINGS
from ehr_jax.errors import UserError
from ehr_jax.model import Lesson
from ehr_jax.task import Examples
from ehr_jax.training import devices, steps
from ehr_jax.training.history import History
from ehr_jax.training.seeds import OverSeeds, groups, part
from ehr_jax.training.states import TrainingState, member_of, members_of

type PerMember = Float[np.ndarray, " members"]
type Validate = Callable[[PyTree, steps.Hyperparameters], PerMember]
_TIMED_STEPS = 3


class Trainer:
    """Trains a member for each of `points` and each of the config's seeds, in that order.

    Args:
        points: Values of the config's `hyperparameters` to train side by side.
        expect: Hears, a few steps into the first epoch, how many seconds it will take.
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
        self._model = config.module(training.inputs.vocabularies)
        examples = self._model.training_examples(training)
        self._examples = examples = examples.where(examples.scored)
        self._config, self._host_priors, self._priors = config, priors, devices.everywhere(priors)
        self._expect = expect
        self._batcher = config.spec.batcher(examples, config.training.batch_size)
        values = [config.settings | dict(point) for point in points for _ in config.seeds]
        self.members = steps.Member(
            np.array(config.seeds * len(points), np.int32),
            {
                name: np.array([member[name] for member in values], np.float32)
                for name in (*OPTIMIZER_SETTINGS, *points[0])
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

    def batches(self, epoch: int) -> Iterator[tuple[PyTree, Lesson]]:
        """An epoch's batches, with their targets."""
        for patients, budget in self._plan(epoch):
            inputs, slots = self._batcher.batch(patients, budget)
            truth = self._examples.targets[slots].toarray()
            yield inputs, Lesson(truth, slots >= 0, np.array(epoch, np.int32))

    def start(self) -> TrainingState:
        """The state before the first epoch: random, pretrained, or fitted by the model's `fit`."""
        config, seeds = self._config, self.members.seed
        history, priors = History([[] for _ in seeds], [[] for _ in seeds]), self._host_priors
        if fit := config.spec.fit:
            start = time.perf_counter()
            fitted = [fit(self._model, priors, self._examples, int(seed)) for seed in seeds]
            return TrainingState([], fitted, history.with_time(time.perf_counter() - start), priors)
        first = next(self.batches(0))
        own = [self._initialize(part(self.members, g), self._priors, *first) for g in self._groups]
        state = TrainingState(
            own, [], history.with_time(compile_s=self._initialize.compile_s), priors
        )
        if config.training.pretraining_epochs:
            for _ in range(config.training.pretraining_epochs):
                state, _ = self._descend(self._pretraining_step, state, range(len(seeds)))
            restart = OverSeeds(functools.partial(steps.restart, config.training), once=True)
            own = [restart(group.params) for group in state.groups]
        best = [*members_of(devices.fetch(group.evaluation_params)) for group in own]
        return TrainingState(own, best, dataclasses.replace(state.history, steps=[]), priors)

    def resume(self, saved: TrainingState) -> TrainingState:
        """A checkpoint's state, grouped for this machine's devices."""
        restart = functools.partial(steps.restart, self._config.training)
        structure = jax.tree.structure(jax.eval_shape(restart, saved.best[0]))
        whole = jax.tree.unflatten(structure, saved.groups)
        return saved._replace(groups=[part(whole, group) for group in self._groups])

    def epochs(self, state: TrainingState, validate: Validate) -> Iterator[TrainingState]:
        """The state after each epoch, until every member has stopped."""
        if self._config.spec.fit:
            curves = [[float(score)] for score in validate(state.best_params, {})]
            history = dataclasses.replace(state.history, validation=curves, steps=[0])
            yield state._replace(history=history)
            return
        while running := state.history.running(self._config.training):
            state, losses = self.train_epoch(state, running)
            state = self._validated(state, running, losses, validate)
            yield state

    def train_epoch(
        self, state: TrainingState, running: Sequence[int] = (0,)
    ) -> tuple[TrainingState, PerMember]:
        """The state after an epoch's steps, and the mean loss; NaN for a group that has stopped."""
        return self._descend(self._step, state, running)

    def _plan(self, epoch: int) -> list[tuple[PatientIndices, Budget]]:
        """Shuffled by the epoch alone: all members share batches, so they can share shapes."""
        everyone = np.ones(len(self._examples.inputs.lengths), bool)
        return self._batcher.packer.plan(everyone, np.random.default_rng(epoch))

    def _descend(
        self, step: OverSeeds, state: TrainingState, running: Sequence[int]
    ) -> tuple[TrainingState, PerMember]:
        history, latest = state.history, list(state.groups)
        start, compiled_before = time.perf_counter(), step.compile_s
        taken = history.steps[-1] if history.steps else 0
        members = {place: part(self.members, group) for place, group in self._active(running)}
        losses: dict[int, list] = {place: [] for place in members}
        for batch in self.batches(history.epochs):
            parts = [(member, latest[place]) for place, member in members.items()]
            stepped = step.each(parts, np.int32(taken), self._priors, *batch)
            for place, (own, loss) in zip(losses, stepped, strict=True):
                members[place], latest[place] = own
                losses[place].append(loss)
            taken += 1
            if taken == _TIMED_STEPS and step is self._step:
                jax.block_until_ready(latest)
                spent = time.perf_counter() - start - (step.compile_s - compiled_before)
                self._expect(spent / taken * len(self._plan(history.epochs)))
        mean_loss = np.full(len(self.members.seed), np.nan)
        for place, own_losses in losses.items():
            mean_loss[self._groups[place]] = np.mean(devices.fetch(own_losses), axis=0)
        compiling = step.compile_s - compiled_before
        history = history.with_time(time.perf_counter() - start - compiling, compiling)
        history = dataclasses.replace(history, steps=[*history.steps, taken])
        return state._replace(groups=latest, history=history), mean_loss

    def _validated(
        self, state: TrainingState, running: Sequence[int], losses: PerMember, validate: Validate
    ) -> TrainingState:
        """Records the epoch. A stopped member rides along with its group, and is not recorded."""
        history, best = state.history, list(state.best)
        loss, validation = list(history.loss), list(history.validation)
        for place, group in self._active(running):
            params = state.groups[place].evaluation_params
            scores = validate(params, part(self.members.hyperparameters, group))
            for own, member in enumerate(group):
                if member not in running:
                    continue
                if not np.isfinite(losses[member] + scores[own]):
                    raise self._diverged(member, history.epochs)
                if scores[own] > max(validation[member], default=-np.inf):
                    best[member] = member_of(devices.fetch(params), own)
                loss[member] = [*loss[member], float(losses[member])]
                validation[member] = [*validation[member], float(scores[own])]
        history = dataclasses.replace(history, loss=loss, validation=validation)
        return state._replace(best=best, history=history)

    def _active(self, running: Sequence[int]) -> list[tuple[int, range]]:
        return [(place, group) for place, group in enumerate(self._groups) if {*group} & {*running}]

    def _diverged(self, member: int, epoch: int) -> UserError:
        rate = self.members.hyperparameters["learning_rate"][member]
        return UserError(
            f"Seed {self.members.seed[member]} reached a non-finite loss or score in epoch "
            f"{epoch}. Lower learning_rate (now {rate:g})."
        )
