"""Scores examples with trained parameters, a bounded chunk of patients at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from ehr_jax.batching.packer import PatientIndices
from ehr_jax.config.run import RunConfig
from ehr_jax.config.training import OPTIMIZER_SETTINGS
from ehr_jax.model import Batcher, Heatmap, Model
from ehr_jax.task import Examples
from ehr_jax.training import devices, steps
from ehr_jax.training.seeds import OverSeeds, groups, part

type SeedScores = Float[np.ndarray, "seeds examples labels"]
# A chunk has about this many examples at most, and about this many scores for each seed.
CHUNK_EXAMPLES, _CHUNK_SCORES = 8192, 2**23
# Up to here, compiling shapes that fit the input would cost more than padding to standard ones.
_MANY_VISITS = 20_000


class Chunk(NamedTuple):
    """Some whole patients, ready to be scored.

    Attributes:
        patients: Their indices among all the patients.
        examples: Their examples alone.
        batches: Each batch, and which of those examples is in each of its slots; -1 for none.
    """

    patients: PatientIndices
    examples: Examples
    batches: list[tuple[PyTree, Int[np.ndarray, " slots"]]]


def fitted_chunks(
    batcher: Batcher, examples: Examples, chosen: Bool[np.ndarray, " patients"]
) -> Iterator[Chunk]:
    """The chosen patients in order, in the shapes of a batcher that was made for all `examples`."""
    for patients in _cut(examples, chosen):
        place = patients[examples.patient].cumsum() - 1
        batches = (batcher.batch(*planned) for planned in batcher.packer.plan(patients))
        renumbered = [(batch, np.where(slots >= 0, place[slots], -1)) for batch, slots in batches]
        yield Chunk(np.flatnonzero(patients), examples.of_patients(patients), renumbered)


def new_chunks(config: RunConfig, examples: Examples) -> Iterator[Chunk]:
    """All of some new patients in order. A small input gets shapes that other inputs share."""
    batch_size = config.training.batch_size or 1024
    everyone = np.ones(len(examples.inputs.lengths), bool)
    # Standard shapes have room for one example a patient, not for every prefix of a history.
    if len(examples.inputs) > _MANY_VISITS or len(examples) > len(everyone):
        yield from fitted_chunks(config.spec.batcher(examples, batch_size), examples, everyone)
        return
    for patients in _cut(examples, everyone):
        own = examples.of_patients(patients)
        batcher = config.spec.batcher(own, batch_size)
        batches = [batcher.batch(*planned) for planned in batcher.packer.standard_plan()]
        yield Chunk(np.flatnonzero(patients), own, batches)


def _cut(
    examples: Examples, chosen: Bool[np.ndarray, " patients"]
) -> Iterator[Bool[np.ndarray, " patients"]]:
    sizes = np.bincount(examples.patient, minlength=len(chosen)) * chosen
    most = min(CHUNK_EXAMPLES, max(_CHUNK_SCORES // len(examples.labels), 1))
    chunk = (sizes.cumsum() - sizes) // most
    return (chosen & (chunk == number) for number in np.unique(chunk[chosen]))


class Scorer:
    """Runs a model on chunks, and compiles once for each shape of batch.

    Args:
        local: Run the seeds in turn on one device. Any choice of seeds is then as quick to start,
            and a host can score alone.
    """

    def __init__(self, model: Model, priors: PyTree, *, local: bool = False) -> None:
        self._model, self._local = model, local or jax.device_count() == 1
        self._priors = jax.device_put(priors) if self._local else devices.everywhere(priors)
        self._in_turn = local
        self._context, self._probabilities, self._intermediates = (
            OverSeeds(functools.partial(function, model), local=local)
            for function in (steps.context, steps.probabilities, steps.intermediates)
        )

    @property
    def compile_s(self) -> float:
        """The seconds spent compiling so far."""
        return self._context.compile_s + self._probabilities.compile_s

    def load(
        self, params: PyTree, hyperparameters: steps.Hyperparameters = frozendict()
    ) -> list[steps.Ready]:
        """Each group of members with its context. The arguments have a leading axis of members."""
        traced = {k: values for k, values in hyperparameters.items() if k not in OPTIMIZER_SETTINGS}
        ready = []
        for group in groups(len(jax.tree.leaves(params)[0]), apart=self._in_turn):
            own = part((params, traced), group)
            own = jax.device_put(own) if self._local else own
            ready.append(steps.Ready(own[0], own[1], self._context(own, self._priors)))
        return ready

    def __call__(self, members: Sequence[steps.Ready], chunk: Chunk) -> SeedScores:
        """Each member's raw probabilities for the chunk's examples, in order."""
        results = [
            [self._probabilities(own, batch) for own in members] for batch, _ in chunk.batches
        ]
        slots = np.concatenate([slots for _, slots in chunk.batches])
        scores = np.hstack([np.concatenate(by_group) for by_group in devices.fetch(results)])
        return scores[:, slots.argsort()[np.count_nonzero(slots < 0) :]]

    def heatmaps(self, members: Sequence[steps.Ready], chunk: Chunk) -> list[Heatmap]:
        """The model's heatmaps for a chunk of one patient, averaged over members taken in turn."""
        if self._model.heatmaps is Model.heatmaps:
            return []
        ((batch, _),) = chunk.batches
        sown = (devices.fetch(self._intermediates(own, batch)) for own in members)
        per_seed = [
            self._model.heatmaps(jax.tree.map(lambda leaf: leaf[0], own), batch, chunk.examples)
            for own in sown
        ]
        return [
            same[0]._replace(values=np.mean([heatmap.values for heatmap in same], axis=0))
            for same in zip(*per_seed, strict=True)
        ]
