"""Writes each seed's training curves for TensorBoard, whenever a checkpoint is saved."""

import functools
import struct
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from ehr_jax.config.run import RunConfig
from ehr_jax.storage.files import naming_failures, private_folder
from ehr_jax.training.history import History
from experiments.ui.console import ConsoleObserver

FOLDER, FILE = "tensorboard", "events.out.tfevents.curves"


class LoggingObserver(ConsoleObserver):
    """The console, and a TensorBoard run for each seed in the workdir.

    `SummaryWriter` will not do: its thread dies on a full disk, and training then waits for ever.
    """

    def started(self, config: RunConfig, folder: Path) -> None:
        super().started(config, folder)
        self._files = [folder / FOLDER / f"seed-{seed}" / FILE for seed in config.seeds]
        self._validation_tag = f"validation/{config.spec.task.selection_metric}"

    def resumed(self, history: History) -> None:
        super().resumed(history)
        self.saved(history)

    def saved(self, history: History) -> None:
        super().saved(history)
        for path, loss, score in zip(self._files, history.loss, history.validation, strict=True):
            private_folder(path.parent)
            # In place, since TensorBoard keeps the file open and reads on from where it was.
            with naming_failures(path):
                path.write_bytes(_event_file({"loss": loss, self._validation_tag: score}))


@functools.cache
def _tensorboardx() -> ModuleType:
    """Where PyTorch is installed it would import that too, which takes seconds."""
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    import tensorboardX

    if sys.modules["torch"] is None:
        del sys.modules["torch"]
    return tensorboardX


def _event_file(curves: Mapping[str, Sequence[float]]) -> bytes:
    """An event for each epoch, so that a later file only adds to an earlier one."""
    proto = _tensorboardx().proto
    Event, Summary = proto.event_pb2.Event, proto.summary_pb2.Summary
    events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
    for epoch in range(max(map(len, curves.values()))):
        values = [
            Summary.Value(tag=tag, simple_value=curve[epoch])
            for tag, curve in curves.items()
            if curve
        ]
        events.append(Event(wall_time=time.time(), step=epoch + 1, summary=Summary(value=values)))
    return b"".join(_record(event.SerializeToString()) for event in events)


def _record(data: bytes) -> bytes:
    """TFRecord's framing: the length and then the data, each with its checksum."""
    parts = struct.pack("<Q", len(data)), data
    checksum = _tensorboardx().record_writer.masked_crc32c
    return b"".join(part + struct.pack("<I", checksum(part)) for part in parts)
