"""Finished runs as the report sees them."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ehr_jax.cohort import leaks
from ehr_jax.metrics.statistics import Estimate
from ehr_jax.storage import workdir

FEW_PATIENTS = 100


@dataclasses.dataclass(frozen=True)
class Entry:
    """A run, or with `reference` one of the references that were scored beside it."""

    label: str
    config: dict[str, Any]
    metrics: dict[str, Any]
    aggregates: dict[str, Any]
    reference: str = ""

    @classmethod
    def read(cls, label: str, folder: Path) -> Self:
        names = workdir.CONFIG, workdir.METRICS, workdir.AGGREGATES
        config, metrics, aggregates = (json.loads((folder / name).read_text()) for name in names)
        return cls(label, config, metrics, aggregates)

    @property
    def headline(self) -> list[str]:
        return self.aggregates["headline"]

    @property
    def selection_metric(self) -> str:
        return self.aggregates["selection_metric"]

    @property
    def references(self) -> list[Self]:
        names = self.metrics["reference"]
        return [dataclasses.replace(self, label=name, reference=name) for name in names]

    @property
    def subgroups(self) -> list[dict[str, Any]]:
        return self._own["subgroups"]

    @property
    def _own(self) -> dict[str, Any]:
        found = self.aggregates
        return found["reference"][self.reference] if self.reference else found["model"]

    def per_seed(self, metric: str) -> np.ndarray:
        if self.reference:
            return np.array([self.metrics["reference"][self.reference].get(metric, np.nan)])
        return np.array(self.metrics["test"].get(metric, {"per_seed": [np.nan]})["per_seed"])

    def estimate(self, metric: str) -> Estimate:
        draws = np.array(self._own["draws"][metric], float)
        return Estimate(self.per_seed(metric), draws, self.aggregates["test_patients"])

    def shares(self, other: Self, what: str) -> bool:
        """Whether the two were tested on the same `patients`, or the same `targets`."""
        return self.aggregates[f"test_{what}_sha256"] == other.aggregates[f"test_{what}_sha256"]


class Findings(NamedTuple):
    """A study's finished runs. `validation` holds a grid's scores by point and seed."""

    kind: str
    entries: Sequence[Entry]
    varied: tuple[str, ...] = ()
    validation: Mapping[str, Sequence[float]] = {}


def with_references(entries: Sequence[Entry]) -> list[Entry]:
    labels = {entry.label for entry in entries}
    return [*entries, *(own for own in entries[0].references if own.label not in labels)]


def notices(metrics: Mapping[str, Any]) -> list[str]:
    """What must be said beside a run's scores."""
    found = [leaks.warning(metrics["leak"])] if metrics.get("leak") else []
    if metrics["dataset"] == "synthetic":
        found.append(
            "The data is invented: these scores show that the code runs, not its accuracy."
        )
    if (patients := metrics["cohort"]["split"]["test"]["patients"]) < FEW_PATIENTS:
        found.append(f"With {patients} test patients, these scores cannot rank models.")
    return found
