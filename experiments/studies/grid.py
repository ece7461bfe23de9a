"""Scores a grid's points on validation data. Points that share shapes share one compilation."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ehr_jax.config.run import RunConfig
from ehr_jax.storage.files import write_json
from ehr_jax.training.fit import fit
from ehr_jax.training.prepare import prepare
from experiments.studies.isolation import Outcome, attempt
from experiments.studies.plans import Job, Study
from experiments.ui.console import ConsoleObserver


def search(study: Study, folder: Path) -> dict[str, Outcome]:
    """Each point's best validation score for each seed, by its label."""
    traced = [key for key in study.varied if key in study.jobs[0].config.hyperparameters]
    groups: dict[tuple, list[Job]] = {}
    for job in study.jobs:
        shapes = tuple(job.config.settings[key] for key in study.varied if key not in traced)
        groups.setdefault(shapes, []).append(job)

    def together(jobs: Sequence[Job]) -> dict[str, Outcome]:
        print(f"Validating {'; '.join(job.label for job in jobs)}", flush=True)
        points = [{key: job.config.settings[key] for key in traced} for job in jobs]
        scores, error = attempt(_validate, jobs[0].config, points, folder)
        if not error:
            return {job.label: Outcome(own) for job, own in zip(jobs, scores, strict=True)}
        if len(jobs) == 1:
            return {jobs[0].label: Outcome(error=error)}
        # One point that diverges stops its group, and must not cost the others their scores.
        half = len(jobs) // 2
        return together(jobs[:half]) | together(jobs[half:])

    found = {label: own for jobs in groups.values() for label, own in together(jobs).items()}
    return {job.label: found[job.label] for job in study.jobs}


def _validate(
    config: RunConfig, points: Sequence[Mapping[str, float]], folder: Path
) -> list[list[float]]:
    prepared = prepare(config)
    shared = config.spec.name, config.seeds, prepared.fingerprints

    def path_of(point: Mapping[str, float]) -> Path:
        identity = repr((config.with_settings(point).departures(), shared))
        return folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"

    if missing := [point for point in points if not path_of(point).exists()]:
        with ConsoleObserver() as observer:
            observer.started(config, folder)
            models = fit(prepared, missing, observer=observer)
        for point, trained in zip(missing, models, strict=True):
            best = [max(curve) for curve in trained.history.validation]
            write_json(path_of(point), {"settings": trained.config.settings, "validation": best})
    return [json.loads(path_of(point).read_text())["validation"] for point in points]
