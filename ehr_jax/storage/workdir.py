"""The files of a run's folder, and the lock that keeps it to one process at a time."""

import contextlib
import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from ehr_jax.errors import UserError
from ehr_jax.storage.files import cache_dir, in_bucket, private_folder

CONFIG, METRICS = "config.json", "metrics.json"
PREDICTIONS, SPLIT = "predictions.parquet", "split.parquet"
AGGREGATES = "aggregates.json"
FILES = (CONFIG, METRICS, PREDICTIONS, SPLIT, AGGREGATES)


@contextlib.contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Creates the folder, and keeps other processes out: for a bucket, those of this machine."""
    if in_bucket(workdir):
        name = hashlib.sha256(str(workdir).encode()).hexdigest()[:32]
        path = private_folder(cache_dir() / "locks") / name
    else:
        # A folder with other files in it may be shared, so there only what we write is private.
        if not workdir.exists() or not any(workdir.iterdir()):
            private_folder(workdir)
        path = workdir / ".lock"
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training in {workdir}. Wait for it.") from None
    with lock:
        yield


def drug_map_copy(workdir: Path, drug_map: str) -> Path:
    """Where a run keeps its drug map, so that new patients' drugs are read as in training."""
    return workdir / f"trained-with-{Path(drug_map).name}"


def seen_visits(workdir: Path) -> pd.MultiIndex:
    """The patient and visit ids of those that training or validation saw."""
    if not (workdir / SPLIT).exists():
        raise UserError(
            f"{workdir} has no {SPLIT}, which tells who was trained on. If none of these patients "
            "was, pass --keep_seen."
        )
    split = pd.read_parquet(io.BytesIO((workdir / SPLIT).read_bytes()))
    return pd.MultiIndex.from_frame(split.loc[split["split"] != "test", ["patient_id", "visit_id"]])


def scored(workdir: Path) -> dict[str, Any] | None:
    """The metrics, if all of the run's results are there."""
    if not all((workdir / name).exists() for name in FILES):
        return None
    try:
        json.loads((workdir / AGGREGATES).read_text())
        return json.loads((workdir / METRICS).read_text())
    except ValueError:
        return None
