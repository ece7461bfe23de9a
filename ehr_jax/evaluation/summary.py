"""The content of `metrics.json`: what was scored, on what, and how well."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ehr_jax.cohort.build import Cohort
from ehr_jax.evaluation.evaluate import Assessment
from ehr_jax.metrics.weighted import values
from ehr_jax.readers.records import Source
from ehr_jax.storage.files import sha256
from ehr_jax.task import Examples
from ehr_jax.training.states import TrainedModel


def summarize(trained: TrainedModel, assessed: Assessment) -> dict[str, Any]:
    """The metrics of each seed, of their ensemble and of the references."""
    per_seed = [values(seed.metrics) for seed in assessed.seeds]
    return {
        "labels": list(trained.labels),
        "model_facts": trained.config.spec.module.facts(trained.priors, trained.labels),
        **trained.task.sources,
        "test": {name: _spread([seed[name] for seed in per_seed]) for name in per_seed[0]},
        "ensemble": values(assessed.ensemble.metrics),
        "reference": {name: values(own.metrics) for name, own in assessed.references.items()},
        "targets": values(assessed.targets),
        "calibration_error": {name: own.error for name, own in assessed.best_labels.items()},
    }


def describe(
    trained: TrainedModel, source: Source, cohort: Cohort, parts: Mapping[str, Examples]
) -> dict[str, Any]:
    """What was scored, and on what."""
    config, codes = trained.config, cohort.visits.codes
    return {
        "model": config.spec.name,
        "variant": config.variant,
        "leak": config.leak,
        "task": config.spec.task.name,
        "dataset": source.dataset,
        "seeds": list(config.seeds),
        "cohort": {
            "patients": len(cohort.split),
            "visits": len(cohort.visits),
            "funnel": [stage._asdict() for stage in cohort.funnel],
            "vocabulary": {kind: matrix.shape[1] for kind, matrix in codes.items()},
            "inside_vocabulary": {kind: matrix.nnz for kind, matrix in codes.items()},
            "outside_vocabulary": cohort.outside_vocabulary,
            "split": {
                name: {
                    "patients": len(part.inputs.lengths),
                    "scored": int(part.scored.sum()),
                    "not_scored": int((~part.scored).sum()),
                }
                for name, part in parts.items()
            },
        },
        "coverage": dataclasses.asdict(cohort.coverage),
        **({"drug_map_sha256": sha256(source.drug_map)} if source.drug_map else {}),
    }


def describe_training(trained: TrainedModel, training: Examples) -> dict[str, Any]:
    """The curves, the choices that validation made, and the time that it all took."""
    history, selection_metric = trained.history, trained.config.task.selection_metric
    visits = history.epochs * len(training.inputs)
    return {
        "validation": {selection_metric: _spread([max(curve) for curve in history.validation])},
        "thresholds": [own.decoder["threshold"] for own in trained.seeds],
        "best_epochs": history.best_epochs,
        "curves": {"loss": history.loss, "validation": history.validation},
        "timing": {
            "compile_s": history.compile_s,
            "train_s": history.train_s,
            "train_visits_per_s": visits / history.train_s if history.train_s else 0.0,
            "device": jax.local_devices()[0].device_kind,
        },
    }


def _spread(values: Sequence[float]) -> dict[str, Any]:
    return {"mean": float(np.mean(values)), "std": float(np.std(values)), "per_seed": list(values)}
