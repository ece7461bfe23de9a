"""A run's folder belongs to one config and one cohort, and to one process at a time."""

import contextlib
import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from ehr_jax.storage import checkpoint
from ehr_jax.storage.files import (
    cache_dir,
    in_bucket,
    private_folder,
    remove_partial_files,
    write_bytes,
    write_json,
)
from ehr_jax.training import devices, hosts

CONFIG, METRICS = "config.json", "metrics.json"
PREDICTIONS, SPLIT = "predictions.parquet", "split.parquet"
AGGREGATES = "aggregates.json"
FILES = (CONFIG, METRICS, PREDICTIONS, SPLIT, AGGREGATES)
_REMEDY = "Choose another --workdir, or delete that one."

Fingerprints = dict[str, str]


def check(workdir: Path, config: RunConfig, fingerprints: Fingerprints | None = None) -> None:
    """Refuses a folder that holds another run. Data that only moved is the same data."""
    if not (workdir / CONFIG).exists():
        for name in *FILES, checkpoint.FOLDER:
            if (workdir / name).exists():
                raise UserError(f"{workdir} holds a {name} that is not this run's. {_REMEDY}")
        return
    difference = _difference(workdir, config, fingerprints or {})
    # A run that saved nothing gives way, unless it may still be going on another machine.
    if difference and (
        in_bucket(workdir) or checkpoint.latest_folder(workdir) or (workdir / METRICS).exists()
    ):
        raise UserError(f"{workdir} holds a different run: {difference}. {_REMEDY}")


def _difference(workdir: Path, config: RunConfig, fingerprints: Fingerprints) -> str:
    """How the folder's run differs from this one; empty if it does not."""
    try:
        saved = json.loads((workdir / CONFIG).read_text())
        theirs = _identity(RunConfig.from_json(saved)) | saved["fingerprints"]
    except ValueError, KeyError, TypeError:
        raise UserError(f"{workdir / CONFIG} is not the config of a run. {_REMEDY}") from None
    for name, value in (_identity(config) | fingerprints).items():
        if theirs.get(name) != value:
            data = "it began on other data, and " if name in fingerprints else ""
            return f"{data}its {name} is {theirs.get(name)!r}, not {value!r}"
    return ""


def _identity(config: RunConfig) -> dict[str, Any]:
    names = {"model": config.spec.name, "task": config.spec.task.name, "leak": config.leak}
    names |= {"dataset": config.source.dataset, "variant": config.variant}
    return {**names, "seeds": config.seeds, **config.settings}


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


@contextlib.contextmanager
def claim(workdir: Path, config: RunConfig, fingerprints: Fingerprints) -> Iterator[None]:
    """Holds the folder for this run, once every host has found its own run described there."""
    with contextlib.ExitStack() as held:
        with hosts.together():
            if devices.leads():
                held.enter_context(locked(workdir))
                check(workdir, config, fingerprints)
                for name in FILES:
                    remove_partial_files(workdir / name)
                write_json(workdir / CONFIG, config.to_json() | {"fingerprints": fingerprints})
                private_folder(workdir / checkpoint.FOLDER)
                if drug_map := config.source.drug_map:
                    write_bytes(drug_map_copy(workdir, config), Path(drug_map).read_bytes())
        with hosts.together():
            if not (workdir / CONFIG).exists():
                raise UserError(f"This host's {workdir} is not host 0's. Give a shared --workdir.")
            if difference := _difference(workdir, config, fingerprints):
                raise UserError(f"Host 0 has a different run in {workdir}: {difference}.")
        yield


def drug_map_copy(workdir: Path, config: RunConfig) -> Path:
    """New patients' drugs must be read as the training patients' were."""
    return workdir / f"trained-with-{Path(config.source.drug_map).name}"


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
