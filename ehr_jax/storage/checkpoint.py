"""A run's Orbax checkpoint: all that predicting needs and, until it is finished, resuming."""

import dataclasses
import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
from jaxtyping import Float, PyTree

from ehr_jax.cohort.naming import Lexicon
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError, first_line
from ehr_jax.storage.files import in_bucket
from ehr_jax.terminology.interactions import Interaction, Interactions
from ehr_jax.training.decisions import Decisions
from ehr_jax.training.history import History

FORMAT_VERSION = 1
FOLDER = "checkpoints"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """
    Attributes:
        params: Each seed's best so far, along a leading axis.
        frequency: The share of training targets with each label.
        interactions: The rules that bear on the labels.
        decisions: What was fitted on validation data. None until training is finished.
        state: The leaves of the latest parameters and optimiser state. Empty once finished.
    """

    config: RunConfig
    lexicon: Lexicon
    priors: PyTree
    params: PyTree
    history: History
    frequency: Float[np.ndarray, " labels"]
    interactions: Interactions
    decisions: Decisions | None = None
    state: list[np.ndarray] = dataclasses.field(default_factory=list)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.lexicon.vocabularies[self.config.spec.task.label_kind]

    @property
    def finished(self) -> bool:
        return self.decisions is not None


def _orbax() -> ModuleType:
    """Imported on use, because importing it configures the process's root logger."""
    import orbax.checkpoint

    logging.getLogger("absl").addFilter(_is_news)
    return orbax.checkpoint


def _is_news(record: logging.LogRecord) -> bool:
    """Each of Orbax's threads logs a traceback of the error that it then raises to us."""
    return not (record.exc_info and "orbax" in record.pathname)


def save(workdir: Path, checkpoint: Checkpoint) -> None:
    """Orbax commits a whole checkpoint, and only then deletes the one before."""
    arrays = {"priors": checkpoint.priors, "params": checkpoint.params, "state": checkpoint.state}
    facts = {
        "format_version": FORMAT_VERSION,
        "config": checkpoint.config.to_json(),
        **checkpoint.lexicon._asdict(),
        "arrays_crc32": _checksum(arrays),
        "history": dataclasses.asdict(checkpoint.history),
        "frequency": checkpoint.frequency.tolist(),
        "ddi_source": checkpoint.interactions.source,
        "ddi_rules": checkpoint.interactions.rules_about(checkpoint.labels),
        "decisions": checkpoint.decisions and checkpoint.decisions.to_json(),
    }
    ocp = _orbax()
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
        items = ocp.args.Composite(
            facts=ocp.args.JsonSave(facts), arrays=ocp.args.PyTreeSave(jax.device_get(arrays))
        )
        manager.save(checkpoint.history.epochs + checkpoint.finished, args=items)


def _folder(workdir: Path) -> Path:
    """Orbax needs an absolute path."""
    return workdir / FOLDER if in_bucket(workdir) else (workdir / FOLDER).resolve()


def latest_folder(workdir: Path) -> Path | None:
    folder = _folder(workdir)
    steps = _orbax().utils.checkpoint_steps(folder) if folder.is_dir() else []
    return folder / str(max(steps)) if steps else None


def latest(workdir: Path) -> Checkpoint | None:
    step = latest_folder(workdir)
    if not step:
        return None
    ocp = _orbax()
    advice = "Restore it from a copy, or train again in a new workdir."
    with _explained(f"The checkpoint {step} is damaged or unreadable", advice):
        with ocp.Checkpointer(ocp.JsonCheckpointHandler()) as reader:
            facts = reader.restore(step / "facts")
        if facts["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"The checkpoint {step} has format {facts['format_version']}, and this ehr-jax "
                f"reads up to {FORMAT_VERSION}. Upgrade ehr-jax."
            )
        with ocp.PyTreeCheckpointer() as reader:
            arrays = reader.restore(step / "arrays")
        if _checksum(arrays) != facts["arrays_crc32"]:
            raise ValueError("its arrays are not those that were saved")
        return Checkpoint(
            config=RunConfig.from_json(facts["config"]),
            lexicon=Lexicon(*({k: tuple(v) for k, v in facts[f].items()} for f in Lexicon._fields)),
            history=History(**facts["history"]),
            frequency=np.array(facts["frequency"]),
            interactions=Interactions(
                facts["ddi_source"], map(Interaction._make, facts["ddi_rules"]), {}
            ),
            decisions=facts["decisions"] and Decisions.from_json(facts["decisions"]),
            **jax.tree.map(np.array, arrays),
        )


def _checksum(arrays: PyTree) -> list[int]:
    """Orbax does not notice every flipped bit."""
    return [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(arrays)]


@contextmanager
def _explained(fault: str, advice: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many types, bare Exception included.
        code = re.search(r"os_error_code='(\d+)'", str(error))  # TensorStore buries the cause.
        cause = os.strerror(int(code[1])) if code else first_line(error)
        raise UserError(f"{fault} ({cause}). {advice}") from error
