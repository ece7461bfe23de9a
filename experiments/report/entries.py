"""Reads finished runs' result files for the report."""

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
    """The results of one run, or of one of the references that were scored beside it.

    Attributes:
        label: Its name in tables and charts.
        config, metrics, aggregates: The contents of the run's JSON files of those names.
        reference: `frequency` or `repeat`, or empty for the run's own model.
    """

    label: str
    config: dict[str, Any]
    metrics: dict[str, Any]
    aggregates: dict[str, Any]
    reference: str = ""

    @classmethod
    def read(cls, label: str, folder: Path) -> Self:
        """The entry for the finished run in `folder`."""
        names = workdir.CONFIG, workdir.METRICS, workdir.AGGREGATES
        config, metrics, aggregates = (json.loads((folder / name).read_text()) for name in names)
        return cls(label, config, metrics, aggregates)

    @property
    def headline(self) -> list[str]:
        """The names of the task's main metrics, which tables lead with."""
        return self.aggregates["headline"]

    @property
    def selection_metric(self) -> str:
        """The name of the metric whose validation value chose the epoch."""
        return self.aggregates["selection_metric"]

    @property
    def references(self) -> list[Self]:
        """An entry for each reference that was scored beside this run."""
        names = self.metrics["reference"]
        return [dataclasses.replace(self, label=name, reference=name) for name in names]

    @property
    def subgroups(self) -> list[dict[str, Any]]:
        """A record for each subgroup of the test set, with its size and its score."""
        return self._scored_aggregates["subgroups"]

    @property
    def _scored_aggregates(self) -> dict[str, Any]:
        found = self.aggregates
        return found["reference"][self.reference] if self.reference else found["model"]

    def per_seed(self, metric: str) -> np.ndarray:
        """A test metric's value for each seed, or NaN if it is absent. A reference has one."""
        if self.reference:
            return np.array([self.metrics["reference"][self.reference].get(metric, np.nan)])
        return np.array(self.metrics["test"].get(metric, {"per_seed": [np.nan]})["per_seed"])

    def estimate(self, metric: str) -> Estimate:
        """A headline metric's value for each seed, with its bootstrap resamples."""
        draws = np.array(self._scored_aggregates["draws"][metric], float)
        return Estimate(self.per_seed(metric), draws, self.aggregates["test_patients"])

    def shares(self, other: Self, what: str) -> bool:
        """Whether the two were tested on the same `patients`, or the same `targets`."""
        return self.aggregates[f"test_{what}_sha256"] == other.aggregates[f"test_{what}_sha256"]


class Findings(NamedTuple):
    """A study's finished runs.

    Attributes:
        kind: The kind of study, such as `comparison` or `ablation`.
        varied: The settings in which the runs differ.
        validation: For a grid search, each point's validation score for each seed, by label.
    """

    kind: str
    entries: Sequence[Entry]
    varied: tuple[str, ...] = ()
    validation: Mapping[str, Sequence[float]] = {}


def with_references(entries: Sequence[Entry]) -> list[Entry]:
    """The entries, followed by the first one's references unless they are already among them."""
    labels = {entry.label for entry in entries}
    return [*entries, *(entry for entry in entries[0].references if entry.label not in labels)]


def notices(metrics: Mapping[str, Any]) -> list[str]:
    """The warnings to print beside a run's scores: a leak, invented data or few test patients."""
    found = [leaks.warning(metrics["leak"])] if metrics.get("leak") else []
    if metrics["dataset"] == "synthetic":
        found.append(
            "The data is invented: these scores show that the code runs, not its accuracy."
        )
    if (patients := metrics["cohort"]["split"]["test"]["patients"]) < FEW_PATIENTS:
        found.append(f"With {patients} test patients, these scores cannot rank models.")
    return found
