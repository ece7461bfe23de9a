"""Writes each seed's training curves for TensorBoard, whenever a checkpoint is saved."""

import io
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

lazy from tensorboard.compat.proto.event_pb2 import Event
lazy from tensorboard.compat.proto.summary_pb2 import Summary
lazy from tensorboard.summary.writer.record_writer import RecordWriter

from ehr_jax.config.run import RunConfig
from ehr_jax.storage.files import naming_failures, private_folder
from ehr_jax.training.history import History
from experiments.ui.console import ConsoleObserver

FOLDER, FILE = "tensorboard", "events.out.tfevents.curves"


class LoggingObserver(ConsoleObserver):
    """Shows training in the console, and writes an event file for each seed into the workdir.

    It writes synchronously. The usual `SummaryWriter` has a thread that dies on a full disk, and
    training then waits for it for ever.
    """

    def started(self, config: RunConfig, folder: Path) -> None:
        super().started(config, folder)
        self._files = [folder / FOLDER / f"seed-{seed}" / FILE for seed in config.seeds]
        self._validation_tag = f"validation/{config.task.selection_metric}"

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


def _event_file(curves: Mapping[str, Sequence[float]]) -> bytes:
    """An event file with an event for each epoch, so that a later file extends an earlier one."""
    writer = RecordWriter(content := io.BytesIO())
    writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    for epoch in range(max(map(len, curves.values()))):
        values = [
            Summary.Value(tag=tag, simple_value=curve[epoch])
            for tag, curve in curves.items()
            if curve
        ]
        event = Event(wall_time=time.time(), step=epoch + 1, summary=Summary(value=values))
        writer.write(event.SerializeToString())
    return content.getvalue()
