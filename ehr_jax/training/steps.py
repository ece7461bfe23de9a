"""The pure functions of training and scoring, each for one member: a seed with its settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from ehr_jax.config.training import TrainingConfig
from ehr_jax.model import Lesson, Loss, Model
from ehr_jax.training.devices import split_rows

type Hyperparameters = Mapping[str, Float[Array | np.ndarray, ""]]
_INIT_STREAM, _NOISE_STREAM = range(2)


class Member(NamedTuple):
    """What differs between models that train together: a seed, and settings that keep shapes."""

    seed: Int[Array | np.ndarray, ""]
    hyperparameters: Hyperparameters


class StepState(NamedTuple):
    """The parameters, their moving average or None, and the optimiser's state."""

    params: PyTree
    average: PyTree
    optimizer: optax.OptState

    @property
    def evaluation_params(self) -> PyTree:
        """The parameters that are validated and kept."""
        return self.params if self.average is None else self.average


def _key(seed: Int[Array | np.ndarray, ""], stream: int) -> PRNGKeyArray:
    # Named, because other generators do not give a mapped seed the draws of a single run.
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)


def tuned(model: Model, hyperparameters: Hyperparameters) -> Model:
    """The model with these values in its config, where they may be traced."""
    settings, config = vars(model.config), type(model.config)
    traced = {name: hyperparameters[name] for name in hyperparameters.keys() & settings.keys()}
    if not traced:
        return model
    # A config's checks cannot read a traced value. They have already passed on each real one.
    unchecked = type(config.__name__, (config,), {"__post_init__": lambda self: None})
    return model.clone(config=unchecked(**settings | traced))


def restart(training: TrainingConfig, params: PyTree) -> StepState:
    """The state from which these parameters start to train."""
    average = jax.tree.map(jnp.copy, params) if training.averaging else None
    return StepState(params, average, optax.adamw(0.0).init(params))


def initialize(
    model: Model,
    training: TrainingConfig,
    member: Member,
    priors: PyTree,
    batch: PyTree,
    lesson: Lesson,
) -> StepState:
    """A member's first state, with random parameters."""

    def every_loss(bound: Model) -> None:
        bound.loss(priors, batch, lesson)
        if training.pretraining_epochs:
            bound.pretraining_loss(priors, batch, lesson)

    key = _key(member.seed, _INIT_STREAM)
    variables = tuned(model, member.hyperparameters).init(
        {"params": key, "noise": key}, method=every_loss
    )
    return restart(training, variables["params"])


def train_step(
    model: Model,
    training: TrainingConfig,
    method: str,
    member_and_state: tuple[Member, StepState],
    step: Int[Array, ""],
    priors: PyTree,
    batch: PyTree,
    lesson: Lesson,
) -> tuple[tuple[Member, StepState], Loss]:
    """One step of AdamW on the model's loss called `method`.

    Its random key comes from the seed and the step, so resuming needs no saved key.
    """
    (seed, hyperparameters), (params, average, optimizer_state) = member_and_state
    batch, lesson = split_rows((batch, lesson))
    noise = {"noise": jax.random.fold_in(_key(seed, _NOISE_STREAM), step)}

    def loss(params: PyTree) -> Any:
        variables = {"params": params}
        return tuned(model, hyperparameters).apply(
            variables, priors, batch, lesson, rngs=noise, method=method
        )

    value, gradient = jax.value_and_grad(loss)(params)
    optimizer = optax.adamw(
        hyperparameters["learning_rate"], weight_decay=hyperparameters["weight_decay"]
    )
    updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
    params = optax.apply_updates(params, updates)
    if training.averaging:
        # Early on the average is short, so that it soon forgets the random start.
        weight = jnp.maximum(1 - training.averaging, 9 / (10 + step.astype(value.dtype)))
        average = optax.incremental_update(params, average, weight)
    return (Member(seed, hyperparameters), StepState(params, average, optimizer_state)), value


class Ready(NamedTuple):
    """A member with its context, ready to score batches."""

    params: PyTree
    hyperparameters: Hyperparameters
    context: PyTree


def context(model: Model, member: tuple[PyTree, Hyperparameters], priors: PyTree) -> PyTree:
    """The part of the model that no batch changes."""
    params, hyperparameters = member
    return tuned(model, hyperparameters).apply({"params": params}, priors, method="context")


def probabilities(model: Model, ready: Ready, batch: PyTree) -> Float[Array, "examples labels"]:
    """Each example's raw probability of each label."""
    bound = tuned(model, ready.hyperparameters).bind({"params": ready.params})
    return jax.nn.sigmoid(bound.predict(ready.context, split_rows(batch)).logits)


def intermediates(model: Model, ready: Ready, batch: PyTree) -> PyTree:
    """What the model sows while it predicts."""
    _, sown = model.apply(
        {"params": ready.params}, ready.context, batch, method="predict", mutable="intermediates"
    )
    return sown.get("intermediates", {})
