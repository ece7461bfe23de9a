"""Scores a run's test patients, and writes its predictions, split and metrics."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.split import TEST, TRAIN
from ehr_jax.evaluation import summary
from ehr_jax.evaluation.aggregates import aggregate
from ehr_jax.evaluation.evaluate import evaluate
from ehr_jax.metrics.labels import LabelSets, ranking
from ehr_jax.readers.records import SPLITS
from ehr_jax.storage import workdir
from ehr_jax.storage.files import atomic_file, write_json
from ehr_jax.task import Examples, Prediction
from ehr_jax.training import devices, hosts
from ehr_jax.training.prepare import Prepared
from ehr_jax.training.states import TrainedModel

RANKED_LABELS = 200


def write_results(folder: Path, prepared: Prepared, trained: TrainedModel) -> dict[str, Any]:
    """Returns the content of `metrics.json`. Every host scores, and the first one writes."""
    cohort, parts = prepared.cohort, prepared.parts
    with hosts.together():
        if devices.leads():
            _write_split(folder / workdir.SPLIT, cohort)
    with _prediction_writer(folder / workdir.PREDICTIONS, trained) as write:
        assessed = evaluate(trained, prepared.scorer, prepared.chunks(TEST), write)
    metrics = (
        summary.describe(
            trained, trained.config.source, cohort, dict(zip(SPLITS, parts, strict=True))
        )
        | summary.summarize(trained, assessed)
        | summary.describe_training(trained, parts[TRAIN])
    )
    with hosts.together():
        if devices.leads():
            aggregates = aggregate(trained.task, cohort, parts[TEST], assessed)
            write_json(folder / workdir.AGGREGATES, aggregates)
            write_json(folder / workdir.METRICS, metrics)
    return metrics


def _write_split(path: Path, cohort: Cohort) -> None:
    """A row for each visit of the cohort."""
    visits = cohort.visits
    columns = {
        "patient_id": visits.patient_ids[visits.patient],
        "visit_id": visits.visit_ids,
        "split": np.array(SPLITS)[cohort.split[visits.patient]],
    }
    with atomic_file(path) as partial:
        pq.write_table(pa.table(columns), partial)


@contextlib.contextmanager
def _prediction_writer(
    path: Path, trained: TrainedModel
) -> Iterator[Callable[[Examples, Sequence[Prediction]], None]]:
    """Yields a function that adds a chunk's rows. If host 0 cannot write, all hosts stop."""
    with contextlib.ExitStack() as files:
        writer = None

        def write(examples: Examples, predictions: Sequence[Prediction]) -> None:
            nonlocal writer
            with hosts.together():
                for seed, prediction in zip(trained.config.seeds, predictions, strict=True):
                    if devices.leads():
                        table = _rows(seed, examples, prediction, trained.task.saved_sets)
                        if not writer:
                            partial = files.enter_context(atomic_file(path))
                            writer = files.enter_context(pq.ParquetWriter(partial, table.schema))
                        writer.write_table(table)

        yield write
        with hosts.together():
            files.close()


def _rows(seed: int, examples: Examples, prediction: Prediction, sets: Sequence[str]) -> pa.Table:
    """A row for each scored example."""
    scored, labels = examples.scored, pa.array(examples.labels)

    def lists(values: pa.Array, sizes: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(np.r_[0, sizes.cumsum()], values)

    def code_lists(chosen: LabelSets) -> pa.Array:
        return lists(labels.take(np.nonzero(chosen)[1]), chosen.sum(axis=1))

    scores = prediction.scores[scored]
    best = ranking(scores)[:, :RANKED_LABELS]
    sizes = np.full(len(best), best.shape[1])
    columns = {
        "seed": np.full(len(best), seed),
        "patient_id": examples.inputs.patient_ids[examples.patient[scored]],
        "visit_id": examples.visit_ids[scored],
        "truth": code_lists(examples.truth[scored]),
        "codes": lists(labels.take(best.ravel()), sizes),
        "scores": lists(np.take_along_axis(scores, best, axis=1).ravel(), sizes),
    }
    return pa.table(columns | {name: code_lists(prediction.sets[name][scored]) for name in sets})
