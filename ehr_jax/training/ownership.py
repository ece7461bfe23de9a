"""A workdir belongs to one config and one cohort. This finds, checks and claims a run's own."""

import contextlib
import glob
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from ehr_jax.storage import checkpoint, workdir
from ehr_jax.storage.files import (
    in_bucket,
    private_folder,
    remove_partial_files,
    write_bytes,
    write_json,
)
from ehr_jax.training import devices, hosts

_REMEDY = "Choose another --workdir, or delete that one."
_NOT_A_CONFIG = (ValueError, KeyError, TypeError)

type Fingerprints = dict[str, str]


def default_workdir(config: RunConfig, suffix: str = "") -> Path:
    """`runs/MODEL-DATASET-HASH`, or the folder of that form that already holds this run."""
    name = f"{config.spec.name}-{config.source.dataset}"
    for path in sorted(
        Path("runs").glob(f"{glob.escape(name)}-{'?' * 8}{suffix}/{workdir.CONFIG}")
    ):
        with contextlib.suppress(*_NOT_A_CONFIG, UserError, OSError):
            if RunConfig.from_json(json.loads(path.read_text())) == config:
                return path.parent
    return Path("runs") / f"{name}-{config.digest()[:8]}{suffix}"


def check(folder: Path, config: RunConfig, fingerprints: Fingerprints | None = None) -> None:
    """Refuses a folder that holds another run. Data that only moved is the same data."""
    if not (folder / workdir.CONFIG).exists():
        for name in *workdir.FILES, checkpoint.FOLDER:
            if (folder / name).exists():
                raise UserError(f"{folder} holds a {name} that is not this run's. {_REMEDY}")
        return
    difference = _difference(folder, config, fingerprints or {})
    # A run that saved nothing gives way, unless it may still be going on another machine.
    if difference and (
        in_bucket(folder) or checkpoint.latest_folder(folder) or (folder / workdir.METRICS).exists()
    ):
        raise UserError(f"{folder} holds a different run: {difference}. {_REMEDY}")


def _difference(folder: Path, config: RunConfig, fingerprints: Fingerprints) -> str:
    """How the folder's run differs from this one; empty if it does not."""
    try:
        saved = json.loads((folder / workdir.CONFIG).read_text())
        theirs = _identity(RunConfig.from_json(saved)) | saved["fingerprints"]
    except ValueError, KeyError, TypeError:
        raise UserError(
            f"{folder / workdir.CONFIG} is not the config of a run. {_REMEDY}"
        ) from None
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
def claim(folder: Path, config: RunConfig, fingerprints: Fingerprints) -> Iterator[None]:
    """Holds the folder for this run, once every host has found its own run described there."""
    with contextlib.ExitStack() as held:
        with hosts.together():
            if devices.leads():
                held.enter_context(workdir.locked(folder))
                check(folder, config, fingerprints)
                for name in workdir.FILES:
                    remove_partial_files(folder / name)
                write_json(
                    folder / workdir.CONFIG, config.to_json() | {"fingerprints": fingerprints}
                )
                private_folder(folder / checkpoint.FOLDER)
                if drug_map := config.source.drug_map:
                    write_bytes(
                        workdir.drug_map_copy(folder, drug_map), Path(drug_map).read_bytes()
                    )
        with hosts.together():
            if not (folder / workdir.CONFIG).exists():
                raise UserError(f"This host's {folder} is not host 0's. Give a shared --workdir.")
            if difference := _difference(folder, config, fingerprints):
                raise UserError(f"Host 0 has a different run in {folder}: {difference}.")
        yield
