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
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.model import ModelSpec
from ehr_jax.readers.records import Source
from ehr_jax.registry import model_spec, models
from ehr_jax.settings import (
    Settings,
    check_fields,
    override,
    require,
    require_at_least,
    require_fraction,
)

_SEED_LIMIT = 2**31
OPTIMIZER_KNOBS = ("learning_rate", "weight_decay")
DECODINGS = ("threshold", "half", "jaccard")


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """
    Attributes:
        epochs: The most passes over the training patients.
        patience: A seed stops after this many epochs without a better validation score...
        patience_steps: ...and this many steps, since a small cohort's epoch is a single step.
        weight_decay: Decoupled, as in AdamW.
        batch_size: About how many visits go in a step; 0 for all.
        averaging: The decay per step of a moving average that is kept in place of the parameters.
        pretraining_epochs: Of a model's own pretraining, before the epochs above.
        transductive: Priors also see held-out patients' histories, never their targets.
        decoding: How scores become a set: a `threshold` from validation, a cut at one `half`, or
            the best expected `jaccard`.
    """

    epochs: int = 150
    patience: int = 4
    patience_steps: int = 50
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    batch_size: int = 256
    averaging: float = 0.0
    pretraining_epochs: int = 0
    transductive: bool = False
    decoding: str = "threshold"

    def __post_init__(self) -> None:
        require_at_least(self, 1, "epochs", "patience")
        require_at_least(self, 0, "patience_steps", "weight_decay", "batch_size")
        require_at_least(self, 0, "pretraining_epochs")
        require_fraction(self, "averaging")
        require(self, "decoding", self.decoding in DECODINGS, " or ".join(DECODINGS))
        require(self, "learning_rate", self.learning_rate > 0, "above 0")


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """`leak` names a shortcut of published code. Only the protocol study sets it."""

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
        # A held-out history holds the drugs that its earlier visits are scored on.
        safe = not (self.training.transductive and self.spec.task.recommends)
        require(self.training, "transductive", safe, "false for drugs")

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
            {**spec.preset(source.dataset), **spec.variants.get(variant, {}), **settings},
        )
        source = Source(source.dataset, _absolute(source.data_dir), _absolute(source.drug_map))
        return cls(spec, source, _absolute(ddi_file), variant, tuple(map(int, seeds)), *sections)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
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
        return vars(self.cohort) | vars(self.model) | vars(self.training)

    @property
    def knobs(self) -> list[str]:
        """The settings whose values can train together in one compilation."""
        types = typing.get_type_hints(type(self.model))
        floats = [name for name, kind in types.items() if kind is float]
        return [] if self.spec.fit else [*OPTIMIZER_KNOBS, *floats]

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.spec.name,
            "task": self.spec.task.name,
            "source": dataclasses.asdict(self.source),
            "ddi_file": self.ddi_file,
            "variant": self.variant,
            "seeds": self.seeds,
            "settings": self.settings,
            "leak": self.leak,
        }

    def default_workdir(self) -> Path:
        digest = hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()
        return Path("runs") / f"{self.spec.name}-{self.source.dataset}-{digest[:8]}"


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve()) if path else ""
