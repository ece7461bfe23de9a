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
from ehr_jax.evaluation.results import Judged, Judgement
from ehr_jax.evaluation.subgroups import FEWEST_PATIENTS, Subgroups
from ehr_jax.metrics.labels import CALIBRATED_LABELS, top
from ehr_jax.metrics.statistics import bootstrap
from ehr_jax.storage.checkpoint import Checkpoint
from ehr_jax.task import Examples, Prediction, Scores

_PACKAGES = ("ehr-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas")
_BINS = 10


def aggregate(run: Checkpoint, cohort: Cohort, test: Examples, judged: Judgement) -> dict[str, Any]:
    assert run.decisions
    task = run.config.spec.task
    subgroups = Subgroups(task, test, run.frequency)

    def of(seeds: Sequence[Judged]) -> dict[str, Any]:
        measures = [seed.measures[name] for seed in seeds for name in task.headline]
        draws = bootstrap(measures, test.patient).reshape(len(seeds), len(task.headline), -1)
        return {
            "draws": {
                name: [None if np.isnan(value) else value for value in own.round(8).tolist()]
                for name, own in zip(task.headline, draws.mean(axis=0), strict=True)
            },
            "subgroups": subgroups.scores(seeds),
        }

    raw = judged.ensemble.prediction.scores
    return {
        "headline": task.headline,
        "selection_metric": task.selection_metric,
        "test_patients": len(np.unique(test.patient[test.scored])),
        "test_patients_sha256": _digest(test.inputs.patient_ids.tolist()),
        "test_targets_sha256": _digest(
            test.visit_ids[test.scored].tolist(), test.labels, test.targets.indices.tolist()
        ),
        "dataset": _dataset(cohort),
        "prescribed_ddi_rate": _prescribed_ddi_rate(run, test) if task.recommends else None,
        "calibration": {
            "raw": calibration_bins(test, raw),
            "calibrated": calibration_bins(test, run.decisions.ensemble.calibrate(raw)),
        },
        "environment": _environment(),
        "model": of(judged.seeds),
        "reference": {name: of([own]) for name, own in judged.references.items()},
    }


def calibration_bins(test: Examples, probabilities: Scores) -> list[dict[str, float]]:
    """The bins behind the calibration error, without those of few patients."""
    best = top(probabilities, CALIBRATED_LABELS) & test.scored[:, None]
    stated, outcomes = probabilities[best], test.truth[best]
    patient, bins = test.patient[best.nonzero()[0]], np.minimum(stated * _BINS, _BINS - 1) // 1
    return [
        {"stated": float(stated[inside].mean()), "observed": float(outcomes[inside].mean())}
        for inside in (bins == place for place in range(_BINS))
        if len(np.unique(patient[inside])) >= FEWEST_PATIENTS
    ]


def _prescribed_ddi_rate(run: Checkpoint, test: Examples) -> float:
    given = Prediction(test.truth * 1.0, test.truth)
    measures = run.config.spec.task.measures(test, given, run.frequency, run.interactions)
    return float(measures["ddi_rate"](np.ones((1, len(test))))[0])


def _dataset(cohort: Cohort) -> dict[str, float]:
    visits = cohort.visits
    figures: dict[str, float] = {
        "Patients": len(visits.lengths),
        "Visits": len(visits),
        "Visits per patient, mean": float(visits.lengths.mean()),
        "Visits per patient, median": float(np.median(visits.lengths)),
    }
    for kind in visits.kinds:
        figures[f"{kind.capitalize()} codes"] = len(visits.vocabularies[kind])
        figures[f"{kind.capitalize()} codes per visit, mean"] = float(visits.sizes(kind).mean())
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
