"""Finds models: entry points called `TASK.MODEL` under `ehr_jax.models`, and those registered."""

import functools
from importlib.metadata import EntryPoints, entry_points

from ehr_jax.errors import UserError, unknown_name
lazy from ehr_jax.model import ModelSpec  # Listing the names needs no JAX.

_registered: dict[str, ModelSpec] = {}


@functools.cache
def _installed() -> EntryPoints:
    return entry_points(group="ehr_jax.models")


def register(spec: ModelSpec) -> None:
    """Makes a model known by its name in this process. Registering it again replaces it.

    Example:
        >>> import dataclasses
        >>> import flax.linen as nn
        >>> import jax.numpy as jnp
        >>> import ehr_jax
        >>> from csrec_jax.task import MedicationTask
        >>> @dataclasses.dataclass(frozen=True)
        ... class NoSettings: ...
        >>> class Constant(ehr_jax.Model):
        ...     @nn.compact
        ...     def predict(self, context, batch):
        ...         return ehr_jax.Output(nn.Dense(self.labels)(jnp.ones((len(batch.newest), 1))))
        >>> ehr_jax.register(ehr_jax.ModelSpec("constant", MedicationTask(), NoSettings, Constant))
        >>> ehr_jax.train("constant", "synthetic", settings={"epochs": 1}).metrics["model"]
        'constant'
    """
    key = f"{spec.task.name}.{spec.name}"
    if key in _installed().names:
        raise UserError(f"A model called {spec.name!r} is installed. Choose another name.")
    _registered[key] = spec


def models() -> list[tuple[str, str]]:
    """Each task and model name."""
    keys = sorted({*_installed().names, *_registered})
    if not keys:
        raise UserError("ehr-jax is not installed here. Run `pip install -e .` in its folder.")
    return [(task, name) for task, _, name in (key.partition(".") for key in keys)]


def model_names(task: str) -> list[str]:
    """The models that serve a task."""
    tasks = {own for own, _ in models()}
    if task not in tasks:
        raise unknown_name("task", task, tasks)
    return [name for own, name in models() if own == task]


def model_spec(name: str, task: str = "") -> ModelSpec:
    """The model of this name. `task` is needed only for one that serves several."""
    tasks = [own for own, model in models() if model == name]
    if not tasks:
        raise unknown_name("model", name, {model for _, model in models()})
    if task and name not in model_names(task):
        raise UserError(f"{name} serves --task={tasks[0]} only.")
    if not task and tasks[1:]:
        raise UserError(f"{name} serves several tasks. Give --task={' or --task='.join(tasks)}.")
    key = f"{task or tasks[0]}.{name}"
    return _registered.get(key) or _installed()[key].load()
