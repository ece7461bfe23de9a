"""The two things that a checkpoint can hold: training in progress, or a finished model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import PyTree

from ehr_jax.cohort.naming import Lexicon
from ehr_jax.cohort.profile import Profile
from ehr_jax.config.run import RunConfig
from ehr_jax.metrics.calibration import Calibration
from ehr_jax.storage import checkpoint
from ehr_jax.task import Decoder, Frequency, Task
from ehr_jax.training import devices
from ehr_jax.training.history import History


class TrainingState(NamedTuple):
    """All that resuming needs.

    Attributes:
        groups: The parameters and optimiser state of each group of members that is mapped
            together. A checkpoint gives back one flat list of arrays, for all members.
        best: Each member's parameters at its best epoch so far, on the host.
        priors: Those that training began with, which a later release's rules might change.
    """

    groups: list[PyTree]
    best: list[PyTree]
    history: History
    priors: PyTree

    @property
    def best_params(self) -> PyTree:
        """`best` as one tree, with a leading axis of members."""
        return jax.tree.map(lambda *leaves: np.stack(leaves), *self.best)

    def save(self, workdir: Path) -> None:
        """Replaces the workdir's checkpoint."""
        by_group = (jax.tree.leaves(devices.fetch(group)) for group in self.groups)
        leaves = [np.concatenate(leaf) for leaf in zip(*by_group, strict=True)]
        facts = {"finished": False, "history": dataclasses.asdict(self.history)}
        arrays = {"priors": self.priors, "params": self.best_params, "state": leaves}
        checkpoint.save(workdir, self.history.epochs, facts, arrays)


class Postprocessor(NamedTuple):
    """What validation fits for one set of scores.

    Ranks and sets come from raw scores, so calibration changes neither.
    """

    decoder: Decoder
    calibration: Calibration

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `_asdict`, after a trip through JSON."""
        return cls(stored["decoder"], Calibration(*stored["calibration"]))


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """All that predicting needs.

    Attributes:
        task: The config's task, with its knowledge.
        params: Each seed's best, along a leading axis.
        frequency: The share of training targets with each label.
        seeds: The postprocessor of each seed's scores.
        ensemble: That of their mean.
        references: The decoder of each reference that needs one.
    """

    config: RunConfig
    task: Task
    lexicon: Lexicon
    priors: PyTree
    params: PyTree
    history: History
    frequency: Frequency
    profile: Profile
    seeds: list[Postprocessor]
    ensemble: Postprocessor
    references: dict[str, Decoder]

    @property
    def labels(self) -> tuple[str, ...]:
        """The code of each label."""
        return self.lexicon.vocabularies[self.task.label_kind]

    def save(self, workdir: Path) -> None:
        """Replaces the workdir's checkpoint."""
        facts = {
            "finished": True,
            "config": self.config.to_json(),
            "knowledge": self.task.stored_knowledge(self.labels),
            **self.lexicon._asdict(),
            "history": dataclasses.asdict(self.history),
            "frequency": self.frequency.tolist(),
            "profile": self.profile,
            "seeds": [own._asdict() for own in self.seeds],
            "ensemble": self.ensemble._asdict(),
            "references": self.references,
        }
        arrays = {"priors": self.priors, "params": self.params}
        checkpoint.save(workdir, self.history.epochs + 1, facts, arrays)


def member_of(tree: PyTree, member: int) -> PyTree:
    """A copy of one member's arrays, from a tree with a leading axis of members."""
    return jax.tree.map(lambda leaf: np.array(leaf[member]), tree)


def members_of(tree: PyTree) -> list[PyTree]:
    """`member_of` for each member."""
    return [member_of(tree, member) for member in range(len(jax.tree.leaves(tree)[0]))]


def restore(workdir: Path) -> TrainedModel | TrainingState | None:
    """What the workdir's checkpoint holds, if it has one."""
    return checkpoint.restore(workdir, _restored)


def _restored(facts: Mapping[str, Any], arrays: PyTree) -> TrainedModel | TrainingState:
    history = History(**facts["history"])
    if not facts["finished"]:
        return TrainingState(
            arrays["state"], members_of(arrays["params"]), history, arrays["priors"]
        )
    config = RunConfig.from_json(facts["config"])
    return TrainedModel(
        config=config,
        task=config.task.restored(facts["knowledge"]),
        lexicon=Lexicon(*({k: tuple(v) for k, v in facts[f].items()} for f in Lexicon._fields)),
        priors=arrays["priors"],
        params=arrays["params"],
        history=history,
        frequency=np.array(facts["frequency"]),
        profile=Profile(*facts["profile"]),
        seeds=[Postprocessor.from_json(own) for own in facts["seeds"]],
        ensemble=Postprocessor.from_json(facts["ensemble"]),
        references=facts["references"],
    )
