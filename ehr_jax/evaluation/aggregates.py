"""What a report needs beyond the metrics, so that it never reads a patient's rows."""

import hashlib
import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import psutil

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.visits import kind_name
from ehr_jax.evaluation.evaluate import Assessment, Scored
from ehr_jax.evaluation.subgroups import FEWEST_PATIENTS, Subgroups
from ehr_jax.metrics import weighted
from ehr_jax.metrics.calibration import BINS, BestLabels
from ehr_jax.metrics.statistics import bootstrap
from ehr_jax.task import Examples, Task

_PACKAGES = ("ehr-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas")


def aggregate(task: Task, cohort: Cohort, test: Examples, assessed: Assessment) -> dict[str, Any]:
    """The content of `aggregates.json`: bootstrap draws, subgroups, bins and descriptions."""
    subgroups, selection = Subgroups(test), task.selection_metric

    def of(seeds: Sequence[Scored]) -> dict[str, Any]:
        metrics = [seed.metrics[name] for seed in seeds for name in task.headline]
        draws = bootstrap(metrics, test.patient).reshape(len(seeds), len(task.headline), -1)
        return {
            "draws": {
                name: [None if np.isnan(value) else value for value in own.round(8).tolist()]
                for name, own in zip(task.headline, draws.mean(axis=0), strict=True)
            },
            "subgroups": [
                *subgroups.of_examples(selection, [seed.metrics[selection] for seed in seeds]),
                *subgroups.of_labels([seed.recalls for seed in seeds]),
            ],
        }

    patient = test.patient[test.scored]
    return {
        "headline": task.headline,
        "selection_metric": selection,
        "test_patients": len(np.unique(patient)),
        "test_patients_sha256": _digest(test.inputs.patient_ids.tolist()),
        "test_targets_sha256": _digest(
            test.visit_ids[test.scored].tolist(), test.labels, test.targets.indices.tolist()
        ),
        "dataset": _dataset(cohort),
        **weighted.values(assessed.targets),
        "calibration": {name: _bins(own, patient) for name, own in assessed.best_labels.items()},
        "environment": _environment(),
        "model": of(assessed.seeds),
        "reference": {name: of([own]) for name, own in assessed.references.items()},
    }


def _bins(best: BestLabels, patient: np.ndarray) -> list[dict[str, float]]:
    """The bins behind the calibration error, without those of few patients."""
    (stated, outcomes), bins = best, best.bins
    return [
        {"stated": float(stated[inside].mean()), "observed": float(outcomes[inside].mean())}
        for inside in (bins == place for place in range(BINS))
        if len(np.unique(patient[inside.any(axis=1)])) >= FEWEST_PATIENTS
    ]


def _dataset(cohort: Cohort) -> dict[str, float]:
    visits = cohort.visits
    figures: dict[str, float] = {
        "Patients": len(visits.lengths),
        "Visits": len(visits),
        "Visits per patient, mean": float(visits.lengths.mean()),
        "Visits per patient, median": float(np.median(visits.lengths)),
    }
    for kind in visits.kinds:
        figures[f"{kind_name(kind).capitalize()} codes"] = len(visits.vocabularies[kind])
        figures[f"{kind_name(kind).capitalize()} codes per visit, mean"] = float(
            visits.sizes(kind).mean()
        )
    ages, sexes = visits.ages[visits.first], visits.sexes[visits.first]
    if np.isfinite(ages).sum() >= FEWEST_PATIENTS:
        figures["Age at first visit, median"] = float(np.nanmedian(ages))
    if min((sexes == "F").sum(), (sexes == "M").sum()) >= FEWEST_PATIENTS:
        figures["Female, % of known"] = float(100 * (sexes[sexes != ""] == "F").mean())
    return figures


def _environment() -> dict[str, str]:
    devices = jax.local_devices()
    return {
        "Python": platform.python_version(),
        **{name: version(name) for name in _PACKAGES},
        "System": f"{platform.system()} {platform.machine()}",
        "Host": f"{os.process_cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Devices": f"{len(devices)} × {devices[0].device_kind}",
    }


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
