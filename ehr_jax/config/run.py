"""The one frozen config that decides a run, and is saved with it."""

import dataclasses
import hashlib
import json
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import Vocabularies
from ehr_jax.config.training import OPTIMIZER_SETTINGS, TrainingConfig
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.model import Model, ModelSpec
from ehr_jax.readers.records import Source
from ehr_jax.registry import model_spec, models
from ehr_jax.settings import (
    Settings,
    check_fields,
    override,
)
from ehr_jax.storage import migrations
from ehr_jax.task import Task

_SEED_LIMIT = 2**31


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """A model, its data, its seeds and all of its settings.

    Attributes:
        leak: A shortcut of published code. Only the protocol study sets it.
    """

    spec: ModelSpec
    source: Source
    ddi_file: str
    variant: str
    seeds: tuple[int, ...]
    cohort: CohortConfig
    model: Any
    training: TrainingConfig
    leak: str = ""

    def __post_init__(self) -> None:
        self.spec.task.under(self.cohort, self.training)

    @property
    def task(self) -> Task:
        """The model's task under these settings, without its knowledge."""
        return self.spec.task.under(self.cohort, self.training)

    @classmethod
    def create(
        cls,
        model: str,
        source: Source,
        *,
        task: str = "",
        seeds: Sequence[int] = (0,),
        variant: str = "",
        ddi_file: str = "",
        settings: Settings | None = None,
    ) -> Self:
        """Defaults, overridden by the dataset's preset, then the variant, then `settings`."""
        spec = model_spec(model, task)
        check_fields([CohortConfig, TrainingConfig, spec.config])
        if variant and not spec.variants:
            raise UserError(f"{model} has no variants. Leave out {variant!r}.")
        if variant and variant not in spec.variants:
            raise unknown_name(f"variant of {model}", variant, spec.variants)
        numbers = np.asarray(seeds)
        whole = numbers.ndim == 1 and numbers.dtype.kind in "iu" and len({*numbers}) == len(numbers)
        if not (whole and numbers.min() >= 0 and numbers.max() < _SEED_LIMIT):
            raise UserError(
                f"Seeds are a list of distinct numbers below 2³¹, like [0, 1], not {seeds}."
            )
        settings = {
            name: _absolute(str(value)) if name.endswith("_file") else value
            for name, value in (settings or {}).items()
        }
        sections = override(
            [spec.task.cohort_config(source.dataset), spec.config(), TrainingConfig()],
            {
                **spec.task.preset,
                **spec.preset(source.dataset),
                **spec.variants.get(variant, {}),
                **settings,
            },
        )
        source = Source(source.dataset, _absolute(source.data_dir), _absolute(source.drug_map))
        return cls(spec, source, _absolute(ddi_file), variant, tuple(map(int, seeds)), *sections)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """The config that `to_json` gave, in this release or an earlier one."""
        saved = migrations.config(saved)
        if (saved["task"], saved["model"]) not in models():
            raise UserError(
                f"This run's model, {saved['model']!r}, is not installed. Install its package, or "
                "call ehr_jax.register with it first."
            )
        spec = model_spec(saved["model"], saved["task"])
        sections = override([CohortConfig(), spec.config(), TrainingConfig()], saved["settings"])
        source, seeds = Source(**saved["source"]), tuple(saved["seeds"])
        config = cls(spec, source, saved["ddi_file"], saved["variant"], seeds, *sections)
        return dataclasses.replace(config, leak=saved["leak"])

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting by its name."""
        return vars(self.cohort) | vars(self.model) | vars(self.training)

    @property
    def hyperparameters(self) -> list[str]:
        """The settings that change no shape, so that several values can share a compilation."""
        types = typing.get_type_hints(type(self.model))
        floats = [name for name, kind in types.items() if kind is float]
        return [] if self.spec.fit else [*OPTIMIZER_SETTINGS, *floats]

    def with_settings(self, settings: Settings) -> Self:
        """The config with these settings changed."""
        cohort, model, training = override([self.cohort, self.model, self.training], settings)
        return dataclasses.replace(self, cohort=cohort, model=model, training=training)

    def module(self, vocabularies: Vocabularies) -> Model:
        """The Flax module for a cohort with these vocabularies."""
        sizes = frozendict({kind: len(codes) for kind, codes in vocabularies.items()})
        return self.spec.module(
            self.model, sizes, self.spec.task.label_kind, empty_targets=self.cohort.empty_targets
        )

    def to_json(self) -> dict[str, Any]:
        """The config as it is stored."""
        return {
            "format_version": migrations.FORMAT_VERSION,
            "model": self.spec.name,
            "task": self.spec.task.name,
            "source": dataclasses.asdict(self.source),
            "ddi_file": self.ddi_file,
            "variant": self.variant,
            "seeds": self.seeds,
            "settings": self.settings,
            "leak": self.leak,
        }

    def departures(self) -> dict[str, Any]:
        """The settings that differ from their fields' defaults, so that a new one is not here."""
        defaults = vars(CohortConfig()) | vars(self.spec.config()) | vars(TrainingConfig())
        return {name: own for name, own in self.settings.items() if own != defaults[name]}

    def digest(self) -> str:
        """A hash of the config, which stays the same when a setting is added."""
        source = {name: own for name, own in vars(self.source).items() if own}
        given = self.to_json() | {"source": source, "settings": self.departures()}
        del given["format_version"]
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve()) if path else ""
