"""A trained run's model, kept ready: parameters on the device, and each seed's context."""

import functools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from ehr_jax.layers import hardware
from ehr_jax.model import Heatmap, Model
from ehr_jax.storage.checkpoint import Checkpoint
from ehr_jax.task import Examples
from ehr_jax.training import steps
from ehr_jax.training.decisions import SeedScores
from ehr_jax.training.scoring import build_model, collect

# Up to here, compiling shapes that fit the input would cost more than padding to standard ones.
_MANY_VISITS = 20_000
_CHUNK_PATIENTS = 8192


class Engine:
    """Seeds run in turn through one compiled function, so any choice of them is as warm."""

    def __init__(self, run: Checkpoint) -> None:
        self._run, self._spec = run, run.config.spec
        self._model = build_model(run.config, run.lexicon.vocabularies)
        self._context, self._probabilities, self._sow = (
            hardware.jit(functools.partial(function, self._model))
            for function in (steps.context, steps.probabilities, steps.intermediates)
        )
        self._priors = jax.device_put(run.priors)
        self._ready: dict[int, steps.Ready] = {}

    def _seed(self, place: int) -> steps.Ready:
        if place not in self._ready:
            params = jax.device_put(jax.tree.map(lambda leaf: leaf[place], self._run.params))
            self._ready[place] = steps.Ready(params, {}, self._context((params, {}), self._priors))
        return self._ready[place]

    def stream(
        self, examples: Examples, seeds: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, SeedScores]]:
        """Patients in order, a bounded number at a time, with their examples' scores."""
        batcher = self._spec.batcher(examples, self._run.config.training.batch_size or 1024)
        patients, owners = np.arange(len(examples.inputs.lengths)), examples.patient
        many = len(examples.inputs) > _MANY_VISITS
        # Standard shapes have room for one question a patient, not for every prefix of a history.
        fitted = many or len(examples) > len(patients)
        for start in range(0, len(patients), _CHUNK_PATIENTS) if many else [0]:
            chosen = (patients >= start) & (patients < start + _CHUNK_PATIENTS) | (not many)
            results = []
            plan = batcher.packer.plan(chosen) if fitted else batcher.packer.standard_plan()
            for members, budget in plan:
                inputs, slots = batcher.batch(members, budget)
                results.append((slots, [self._probabilities(self._seed(s), inputs) for s in seeds]))
            yield patients[chosen], collect(results, chosen[owners])

    def scores(self, examples: Examples, seeds: Sequence[int]) -> SeedScores:
        return np.concatenate([scores for _, scores in self.stream(examples, seeds)], axis=1)

    def heatmaps(self, example: Examples, seeds: Sequence[int]) -> list[Heatmap]:
        """For one patient, averaged over seeds."""
        if self._model.heatmaps is Model.heatmaps:
            return []
        batcher = self._spec.batcher(example, 0)
        inputs, _ = batcher.batch(*batcher.packer.standard_plan()[0])
        per_seed = [
            self._model.heatmaps(jax.device_get(self._sow(self._seed(s), inputs)), inputs, example)
            for s in seeds
        ]
        return [
            same[0]._replace(values=np.mean([heatmap.values for heatmap in same], axis=0))
            for same in zip(*per_seed, strict=True)
        ]
