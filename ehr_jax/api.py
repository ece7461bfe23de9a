"""Training from Python. The `train` command calls this too."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ehr_jax import readers
from ehr_jax.config.run import RunConfig
from ehr_jax.run import Data, Run, as_source
from ehr_jax.settings import Settings
from ehr_jax.storage.files import locate
from ehr_jax.training import experiment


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
    observer: experiment.Observer | None = None,
) -> Run:
    """Trains and scores a model, or resumes or reopens the same run.

    Args:
        data: A dataset's name, a `Source`, or an event table as a DataFrame or a file.
        workdir: A folder or `gs://BUCKET/FOLDER`; by default `runs/MODEL-DATASET-HASH`.
        task: `diagnosis` or `medication`, for a model that serves both.
        settings: Such as `{"epochs": 20}`; docs/training.md lists them.
    """
    source = as_source(data)
    source = dataclasses.replace(source, drug_map=drug_map or source.drug_map)
    config = RunConfig.create(
        model, source, task=task, seeds=seeds, variant=variant, ddi_file=ddi_file, settings=settings
    )
    records, default = None, config.default_workdir()
    if isinstance(data, pd.DataFrame):
        records = readers.from_dataframe(data, source.drug_map)
        # No path tells one table from another, so the content does.
        rows = pd.util.hash_pandas_object(records.events, index=False).to_numpy()
        default = Path(f"{default}-{hashlib.sha256(rows.tobytes()).hexdigest()[:8]}")
    folder = locate(workdir or default)
    experiment.run(config, folder, observer, records)
    return Run(folder)


def load(workdir: str | os.PathLike) -> Run:
    """Opens a trained run."""
    return Run(workdir)
