"""What a finished run leaves for people and programs: metrics, predictions and the split."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ehr_jax.cohort.build import Cohort
from ehr_jax.config.run import RunConfig
from ehr_jax.metrics import weighted as measures
from ehr_jax.metrics.labels import calibration_error, ranking
from ehr_jax.readers.records import SPLITS, Source
from ehr_jax.storage.checkpoint import Checkpoint
from ehr_jax.storage.files import atomic_file
from ehr_jax.task import Examples, Prediction
from ehr_jax.training.decisions import SeedScores

RANKED_LABELS = 200


class Judged(NamedTuple):
    prediction: Prediction
    measures: dict[str, measures.Measure]


class Judgement(NamedTuple):
    seeds: list[Judged]
    ensemble: Judged
    references: dict[str, Judged]


def judge(run: Checkpoint, examples: Examples, scores: SeedScores) -> Judgement:
    task, decisions = run.config.spec.task, run.decisions
    assert decisions

    def judged(prediction: Prediction) -> Judged:
        found = task.measures(examples, prediction, run.frequency, run.interactions)
        return Judged(prediction, found)

    references = task.references(run.frequency, examples)
    return Judgement(
        [judged(prediction) for prediction in decisions.per_seed(scores)],
        judged(decisions.ensemble.choose(scores.mean(axis=0))),
        {name: judged(decisions.of_reference(name, own)) for name, own in references.items()},
    )


def assess(run: Checkpoint, examples: Examples, scores: SeedScores) -> dict[str, Any]:
    return summarize(run, examples, judge(run, examples, scores))


def summarize(run: Checkpoint, examples: Examples, judged: Judgement) -> dict[str, Any]:
    """The metrics of each seed, of their ensemble and of the references."""
    decisions = run.decisions
    assert decisions

    def metrics(own: Judged) -> dict[str, float]:
        return measures.values(own.measures, np.ones(len(examples)))

    per_seed, ensemble = [metrics(seed) for seed in judged.seeds], judged.ensemble.prediction.scores
    truth, raw = examples.truth[examples.scored], ensemble[examples.scored]
    return {
        "labels": list(examples.labels),
        "model_facts": run.config.spec.module.facts(run.priors, examples.labels),
        **({"ddi_source": run.interactions.source} if "ddi_rate" in per_seed[0] else {}),
        "test": {name: _spread([seed[name] for seed in per_seed]) for name in per_seed[0]},
        "ensemble": metrics(judged.ensemble),
        "reference": {name: metrics(own) for name, own in judged.references.items()},
        "calibration_error": {
            "raw": calibration_error(truth, raw),
            "calibrated": calibration_error(truth, decisions.ensemble.calibrate(raw)),
        },
    }


def describe(
    run: Checkpoint, source: Source, cohort: Cohort, parts: Mapping[str, Examples]
) -> dict[str, Any]:
    """What was scored, and on what."""
    config, codes = run.config, cohort.visits.codes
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


def describe_training(run: Checkpoint, training: Examples) -> dict[str, Any]:
    history, selection_metric = run.history, run.config.spec.task.selection_metric
    assert run.decisions
    visits = history.epochs * len(training.inputs)
    return {
        "validation": {selection_metric: _spread([max(curve) for curve in history.validation])},
        "thresholds": [decision.threshold for decision in run.decisions.seeds],
        "best_epochs": history.best_epochs,
        "curves": {"loss": history.loss, "validation": history.validation},
        "timing": {
            "compile_s": history.compile_s,
            "train_s": history.train_s,
            "train_visits_per_s": visits / history.train_s if history.train_s else 0.0,
            "device": jax.local_devices()[0].device_kind,
        },
    }


def sha256(path: str) -> str:
    return hashlib.sha256(Path(path).expanduser().read_bytes()).hexdigest()


def _spread(values: Sequence[float]) -> dict[str, Any]:
    return {"mean": float(np.mean(values)), "std": float(np.std(values)), "per_seed": list(values)}


def write_split(path: Path, cohort: Cohort) -> None:
    """A row for each visit of the cohort."""
    visits = cohort.visits
    columns = {
        "patient_id": visits.patient_ids[visits.patient],
        "visit_id": visits.visit_ids,
        "split": np.array(SPLITS)[cohort.split[visits.patient]],
    }
    with atomic_file(path) as partial:
        pq.write_table(pa.table(columns), partial)


def write_predictions(
    path: Path, config: RunConfig, test: Examples, predictions: Sequence[Prediction]
) -> None:
    """A row per seed and scored test visit."""
    scored, labels = test.scored, pa.array(test.labels)

    def lists(values: pa.Array, sizes: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(np.r_[0, sizes.cumsum()], values)

    def code_lists(sets: np.ndarray) -> pa.Array:
        return lists(labels.take(np.nonzero(sets)[1]), sets.sum(axis=1))

    shared = {
        "patient_id": test.inputs.patient_ids[test.patient[scored]],
        "visit_id": test.visit_ids[scored],
        "truth": code_lists(test.truth[scored]),
    }
    tables = []
    for seed, (scores, chosen) in zip(config.seeds, predictions, strict=True):
        best = ranking(scores[scored])[:, :RANKED_LABELS]
        sizes = np.full(len(best), best.shape[1])
        columns = {
            "seed": np.full(len(best), seed),
            **shared,
            "codes": lists(labels.take(best.ravel()), sizes),
            "scores": lists(np.take_along_axis(scores[scored], best, axis=1).ravel(), sizes),
        }
        if config.spec.task.recommends:
            columns["recommended"] = code_lists(chosen[scored])
        tables.append(pa.table(columns))
    with atomic_file(path) as partial:
        pq.write_table(pa.concat_tables(tables), partial)
