"""The first step of a run: from files to split examples, and the priors of the training part."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import PyTree

from ehr_jax.cohort import leaks
from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.cache import load_cohort
from ehr_jax.cohort.split import TRAIN
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from ehr_jax.model import Batcher, Model
from ehr_jax.readers.records import SPLITS
from ehr_jax.storage.files import sha256
from ehr_jax.task import Examples, Task
from ehr_jax.training.scoring import Chunk, Scorer, fitted_chunks


@dataclasses.dataclass(frozen=True)
class Prepared:
    """All that fitting and evaluating a config need.

    Attributes:
        task: The config's task, with its knowledge.
        parts: The training, validation and test examples.
        held_out: The last two together. They share batch shapes, and so compilations.
    """

    config: RunConfig
    task: Task
    cohort: Cohort
    parts: tuple[Examples, ...]
    held_out: Examples
    priors: PyTree

    @property
    def module(self) -> Model:
        """The Flax module."""
        return self.config.module(self.cohort.visits.vocabularies)

    @functools.cached_property
    def scorer(self) -> Scorer:
        """The scorer of held-out patients."""
        return Scorer(self.module, self.priors)

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """Hashes and versions of all the data that decides a run, whatever files it came from."""
        files = {
            f"{name}_sha256": sha256(path)
            for name, path in self.config.settings.items()
            if name.endswith("_file") and path
        }
        return {"cohort": self.cohort.fingerprint(), **self.task.fingerprints, **files}

    def chunks(self, part: int) -> Iterator[Chunk]:
        """The patients of `VALIDATION` or of `TEST`, ready to be scored."""
        split = self.cohort.split
        return fitted_chunks(self._batcher, self.held_out, split[split != TRAIN] == part)

    @functools.cached_property
    def _batcher(self) -> Batcher:
        return self.config.spec.batcher(self.held_out, self.config.training.batch_size)


def prepare(config: RunConfig, cohort: Cohort | None = None) -> Prepared:
    """Reads and splits the config's data, unless `cohort` stands in for it."""
    # The knowledge comes first, so that a mistake in it shows before the long read.
    task = config.task.with_knowledge(config.ddi_file)
    cohort = cohort or load_cohort(config.source, config.cohort)
    cohort = leaks.ordered_by_id(cohort) if config.leak == leaks.ID_ORDER else cohort
    examples = task.examples(cohort)
    held_out = examples.of_patients(cohort.split != TRAIN)
    examples = dataclasses.replace(examples, record=None)  # Only metrics may see it.
    parts = tuple(examples.of_patients(cohort.split == part) for part in range(len(SPLITS)))
    for name, part in zip(SPLITS, parts, strict=True):
        if not part.scored.any():
            raise UserError(
                f"None of the {len(part.inputs.lengths)} {name} patients has a target with a "
                "known label. Try another --split_seed, or loosen the cohort's filters."
            )
    evidence = parts[TRAIN]
    if config.training.transductive or config.leak == leaks.ALL_PRIORS:
        # Training patients come first, so that they keep their rows.
        evidence = examples.reordered(cohort.split.argsort(kind="stable"))
        if config.leak != leaks.ALL_PRIORS:
            evidence = evidence.where(np.arange(len(parts[TRAIN])))
    priors = config.spec.priors(evidence, task.knowledge, config.model)
    return Prepared(config, task, cohort, parts, held_out, priors)
