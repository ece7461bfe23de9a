"""A workdir's Orbax checkpoint: facts as JSON, and a tree of arrays. Nothing is pickled."""

import contextlib
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
lazy import orbax.checkpoint as ocp  # Importing it configures the process's root logger.

from ehr_jax.errors import UserError, first_line
from ehr_jax.storage import migrations
from ehr_jax.storage.files import in_bucket

FOLDER = "checkpoints"


def save(workdir: Path, step: int, facts: Mapping[str, Any], arrays: PyTree) -> None:
    """Commits a whole checkpoint, and only then deletes the one before."""
    arrays = jax.device_get(arrays)
    facts = {"format_version": migrations.FORMAT_VERSION, "arrays_crc32": _crc(arrays), **facts}
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(1),
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
    )
    folder = _folder(workdir)
    advice = "If the disk is full, make room. The same command resumes."
    with (
        _explained(f"Cannot save a checkpoint in {folder}", advice),
        ocp.CheckpointManager(folder, options=options) as manager,
    ):
        items = {"facts": ocp.args.JsonSave(facts), "arrays": ocp.args.PyTreeSave(arrays)}
        manager.save(step, args=ocp.args.Composite(**items))


def latest_folder(workdir: Path) -> Path | None:
    """The folder of the newest whole checkpoint, if there is one."""
    folder = _folder(workdir)
    steps = ocp.utils.checkpoint_steps(folder) if folder.is_dir() else []
    return folder / str(max(steps)) if steps else None


def restore[T](workdir: Path, build: Callable[[dict[str, Any], PyTree], T]) -> T | None:
    """What `build` makes of the newest checkpoint's facts, in today's format, and its arrays."""
    step = latest_folder(workdir)
    if not step:
        return None
    advice = "Restore it from a copy, or train again in a new workdir."
    with _explained(f"The checkpoint {step} is damaged or unreadable", advice):
        with ocp.Checkpointer(ocp.JsonCheckpointHandler()) as reader:
            facts = migrations.facts(reader.restore(step / "facts"))
        with ocp.PyTreeCheckpointer() as reader:
            arrays = reader.restore(step / "arrays")
        if _crc(arrays) != facts["arrays_crc32"]:
            raise ValueError("its arrays are not those that were saved")
        return build(facts, jax.tree.map(np.array, arrays))


def _folder(workdir: Path) -> Path:
    """Orbax needs an absolute path."""
    return workdir / FOLDER if in_bucket(workdir) else (workdir / FOLDER).resolve()


def _crc(arrays: PyTree) -> list[int]:
    """Orbax does not notice every flipped bit."""
    return [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(arrays)]


@contextlib.contextmanager
def _explained(fault: str, advice: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many types, bare Exception included.
        raise UserError(f"{fault}. {advice} The cause: {first_line(error, 600)}") from error
