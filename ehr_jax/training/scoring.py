"""Scores examples with trained parameters."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from ehr_jax.cohort.visits import Vocabularies
from ehr_jax.config.run import OPTIMIZER_KNOBS, RunConfig
from ehr_jax.model import Model
from ehr_jax.task import Examples
from ehr_jax.training import devices, steps
from ehr_jax.training.seeds import OverSeeds, groups, part


def build_model(config: RunConfig, vocabularies: Vocabularies) -> Model:
    sizes = {kind: len(codes) for kind, codes in vocabularies.items()}
    return config.spec.module(config.model, sizes, config.spec.task.label_kind)


class Scorer:
    """Scores any of some examples' patients. All share batch shapes, and so compilations."""

    def __init__(self, config: RunConfig, priors: PyTree, examples: Examples) -> None:
        model = build_model(config, examples.inputs.vocabularies)
        self._priors, self._examples = devices.everywhere(priors), examples
        self._batcher = config.spec.batcher(examples, config.training.batch_size)
        self._context = OverSeeds(functools.partial(steps.context, model))
        self._probabilities = OverSeeds(functools.partial(steps.probabilities, model))
        self._latest: tuple[bytes, list] = b"", []

    @property
    def compile_s(self) -> float:
        return self._context.compile_s + self._probabilities.compile_s

    def __call__(
        self,
        params: PyTree,
        patients: Bool[np.ndarray, " patients"],
        knobs: steps.Knobs | None = None,
    ) -> Float[np.ndarray, "seeds examples labels"]:
        """Probabilities for these patients' examples, in order."""
        knobs = {
            name: value for name, value in (knobs or {}).items() if name not in OPTIMIZER_KNOBS
        }
        batches, scores = self._batches(patients), []
        for group in groups(len(jax.tree.leaves(params)[0])):
            own = part((params, knobs), group)
            own = jax.device_put(own) if jax.device_count() == 1 else own
            ready = steps.Ready(own[0], own[1], self._context(own, self._priors))
            results = [(slots, self._probabilities(ready, inputs)) for inputs, slots in batches]
            scores.append(collect(devices.fetch(results), patients[self._examples.patient]))
        return np.concatenate(scores)

    def _batches(self, patients: Bool[np.ndarray, " patients"]) -> list[tuple[PyTree, np.ndarray]]:
        """The latest are kept, since validation asks for them in every epoch."""
        if self._latest[0] != patients.tobytes():
            plan = self._batcher.packer.plan(patients)
            self._latest = patients.tobytes(), [self._batcher.batch(*planned) for planned in plan]
        return self._latest[1]


def collect(
    results: Sequence[tuple[np.ndarray, Any]], wanted: Bool[np.ndarray, " all_examples"]
) -> Float[np.ndarray, "seeds examples labels"]:
    """The wanted examples' scores in order, from each batch's slots and its scores by seed."""
    place = wanted.cumsum() - 1
    seeds, _, labels = np.asarray(results[0][1]).shape
    scores = np.empty((seeds, wanted.sum(), labels), np.float32)
    for slots, batch_scores in results:
        scores[:, place[slots[slots >= 0]]] = np.asarray(batch_scores)[:, slots >= 0]
    return scores
