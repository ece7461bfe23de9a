"""Training and loading from Python. The commands call this too."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ehr_jax import readers
from ehr_jax.cohort.build import build_cohort
from ehr_jax.config.run import RunConfig
from ehr_jax.evaluation.result_files import write_results
from ehr_jax.readers.records import Records
from ehr_jax.run import Data, Run, as_source
from ehr_jax.settings import Settings
from ehr_jax.storage.files import locate
from ehr_jax.storage.workdir import METRICS, scored
from ehr_jax.training import devices, hosts, ownership, states
from ehr_jax.training.fit import fit
from ehr_jax.training.observer import Observer
from ehr_jax.training.prepare import prepare


def train(
    model: str,
    data: Data,
    *,
    workdir: str | os.PathLike = "",
    seeds: Sequence[int] = (0,),
    task: str = "",
    variant: str = "",
    drug_map: str = "",
    ddi_file: str = "",
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> Run:
    """Trains and scores a model, or resumes or reopens the same run.

    Args:
        data: A dataset's name, a `Source`, or an event table as a DataFrame or a file.
        workdir: A folder or `gs://BUCKET/FOLDER`; by default `runs/MODEL-DATASET-HASH`.
        task: `diagnosis` or `medication`, for a model that serves both.
        settings: Such as `{"epochs": 20}`; docs/training.md lists them.

    Example:
        >>> import ehr_jax
        >>> run = ehr_jax.train("repeat", "synthetic", task="diagnosis", workdir="runs/repeat")
        >>> list(run.scores.columns)
        ['mean', 'std', 'ensemble', 'frequency', 'repeat']
    """
    source = as_source(data)
    source = dataclasses.replace(source, drug_map=drug_map or source.drug_map)
    config = RunConfig.create(
        model, source, task=task, seeds=seeds, variant=variant, ddi_file=ddi_file, settings=settings
    )
    records, suffix = None, ""
    if isinstance(data, pd.DataFrame):
        records = readers.from_dataframe(data, source.drug_map)
        # No path tells one table from another, so the content does.
        rows = pd.util.hash_pandas_object(records.events, index=False).to_numpy()
        suffix = f"-{hashlib.sha256(rows.tobytes()).hexdigest()[:8]}"
    folder = locate(workdir or ownership.default_workdir(config, suffix))
    train_in(folder, config, observer, records)
    return Run(folder)


def load(workdir: str | os.PathLike) -> Run:
    """Opens a trained run.

    Example:
        >>> import ehr_jax
        >>> _ = ehr_jax.train("repeat", "synthetic", task="diagnosis", workdir="runs/repeat")
        >>> ehr_jax.load("runs/repeat").metrics["task"]
        'diagnosis'
    """
    return Run(workdir)


def train_in(
    folder: Path,
    config: RunConfig,
    observer: Observer | None = None,
    records: Records | None = None,
) -> dict[str, Any]:
    """Prepares, fits and evaluates, skipping what the folder already holds.

    It returns the content of `metrics.json`. `records` stands in for the config's files.
    """
    observer = observer or Observer()
    observer.started(config, folder)
    with hosts.together():
        ownership.check(folder, config)  # Before the long read.
        prepared = prepare(config, build_cohort(records, config.cohort) if records else None)
    observer.prepared(prepared)
    with ownership.claim(folder, config, prepared.fingerprints):
        if saved := states.restore(folder):
            prepared = dataclasses.replace(prepared, priors=saved.priors)
            observer.resumed(saved.history)
        if not isinstance(saved, states.TrainedModel):
            (saved,) = fit(prepared, saved=saved, workdir=folder, observer=observer)
            if devices.leads():  # If the checkpoints were deleted, these are an earlier training's.
                (folder / METRICS).unlink(missing_ok=True)
            saved.save(folder)
            observer.saved(saved.history)
        metrics = scored(folder) or {}
        return metrics if devices.agreed(bool(metrics)) else write_results(folder, prepared, saved)
