"""The pure functions of training, each for one member of a run."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from ehr_jax.config.run import TrainingConfig
from ehr_jax.model import Lesson, Loss, Model
from ehr_jax.training.devices import split_rows

Knobs = Mapping[str, Float[Array | np.ndarray, ""]]
_INIT_STREAM, _NOISE_STREAM = range(2)


class Member(NamedTuple):
    """What differs between models that train together: a seed, and settings that keep shapes."""

    seed: Int[Array | np.ndarray, ""]
    knobs: Knobs


class State(NamedTuple):
    """`average` is the parameters' moving average, or None if there is none."""

    params: PyTree
    average: PyTree
    optimizer: optax.OptState

    @property
    def served(self) -> PyTree:
        """The parameters that are validated and kept."""
        return self.params if self.average is None else self.average


def _key(seed: Int[Array | np.ndarray, ""], stream: int) -> PRNGKeyArray:
    # Named, because other generators do not give a mapped seed the draws of a single run.
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)


def tuned(model: Model, knobs: Knobs) -> Model:
    """The model with traced values in its config, which its own checks could not read."""
    config = copy.copy(model.config)
    vars(config).update({name: knobs[name] for name in knobs.keys() & vars(config).keys()})
    return model.clone(config=config)


def restart(training: TrainingConfig, params: PyTree) -> State:
    average = jax.tree.map(jnp.copy, params) if training.averaging else None
    return State(params, average, optax.adamw(0.0).init(params))


def initialize(
    model: Model,
    training: TrainingConfig,
    member: Member,
    priors: PyTree,
    batch: PyTree,
    lesson: Lesson,
) -> State:
    def every_loss(bound: Model) -> None:
        bound.loss(priors, batch, lesson)
        if training.pretraining_epochs:
            bound.pretraining_loss(priors, batch, lesson)

    key = _key(member.seed, _INIT_STREAM)
    variables = tuned(model, member.knobs).init({"params": key, "noise": key}, method=every_loss)
    return restart(training, variables["params"])


def train_step(
    model: Model,
    training: TrainingConfig,
    method: str,
    member_and_state: tuple[Member, State],
    step: Int[Array, ""],
    priors: PyTree,
    batch: PyTree,
    lesson: Lesson,
) -> tuple[tuple[Member, State], Loss]:
    """Descends the model's loss called `method`. Resuming needs no saved key."""
    (seed, knobs), (params, average, optimizer_state) = member_and_state
    batch, lesson = split_rows((batch, lesson))
    noise = {"noise": jax.random.fold_in(_key(seed, _NOISE_STREAM), step)}

    def loss(params: PyTree) -> Any:
        variables = {"params": params}
        return tuned(model, knobs).apply(
            variables, priors, batch, lesson, rngs=noise, method=method
        )

    value, gradient = jax.value_and_grad(loss)(params)
    optimizer = optax.adamw(knobs["learning_rate"], weight_decay=knobs["weight_decay"])
    updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
    params = optax.apply_updates(params, updates)
    if training.averaging:
        # Early on the average is short, so that it soon forgets the random start.
        weight = jnp.maximum(1 - training.averaging, 9 / (10 + step.astype(value.dtype)))
        average = optax.incremental_update(params, average, weight)
    return (Member(seed, knobs), State(params, average, optimizer_state)), value


class Ready(NamedTuple):
    """A member with its context, ready to score batches."""

    params: PyTree
    knobs: Knobs
    context: PyTree


def context(model: Model, params_and_knobs: tuple[PyTree, Knobs], priors: PyTree) -> PyTree:
    params, knobs = params_and_knobs
    return tuned(model, knobs).apply({"params": params}, priors, method="context")


def probabilities(model: Model, ready: Ready, batch: PyTree) -> Float[Array, "examples labels"]:
    bound = tuned(model, ready.knobs).bind({"params": ready.params})
    return jax.nn.sigmoid(bound.predict(ready.context, split_rows(batch)).logits)


def intermediates(model: Model, ready: Ready, batch: PyTree) -> PyTree:
    """What the model sows while it predicts."""
    _, sown = model.apply(
        {"params": ready.params}, ready.context, batch, method="predict", mutable="intermediates"
    )
    return sown.get("intermediates", {})
