"""Shows that long work goes on: as a bar in a terminal, and as a line now and then in a log."""

import threading
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

LONGEST_SILENCE_S = 30.0
_LOG_WIDTH = 200


def plain_console(*, stderr: bool = False) -> Console:
    """A Rich console that reads nothing as markup, since it prints names from users' files."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


class Activity:
    """A context manager that shows progress. Print through its `console` while it is open."""

    def __init__(self, doing: str, *, stderr: bool = False) -> None:
        self.console = plain_console(stderr=stderr)
        self._bar = Progress(
            "{task.description}",
            BarColumn(),
            TaskProgressColumn("{task.completed:,.0f}/{task.total:,.0f}"),
            TimeElapsedColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=not stderr,
            disable=not self.console.is_interactive,
        )
        self._bar.add_task(doing, total=None)
        (self._task,) = self._bar.tasks
        self._last_line = time.monotonic()
        self._ended = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        (self._heartbeat if self._bar.disable else self._bar).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        if self._bar.disable:
            self._heartbeat.join()
        else:
            self._bar.stop()

    def update(self, doing: str, done: int | None = None, total: int | None = None) -> None:
        """Says what is being done now and, if known, how much of it is finished."""
        self._bar.update(self._task.id, description=doing, completed=done, total=total)

    def log(self, line: str) -> None:
        """Prints a line, unless the output is a terminal, which has the bar instead."""
        if self._bar.disable:
            self.console.print(line)
            self._last_line = time.monotonic()

    def _beat(self) -> None:
        task = self._task
        while not self._ended.wait(LONGEST_SILENCE_S / 10):
            if time.monotonic() - self._last_line >= LONGEST_SILENCE_S:
                count = f", {task.completed:,.0f} of {task.total:,.0f}" if task.total else ""
                elapsed = timedelta(seconds=round(task.elapsed or 0))
                self.log(f"Still working after {elapsed}. {task.description}{count}.")
