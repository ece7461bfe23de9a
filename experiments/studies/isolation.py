"""Does work in a child process, so that its memory is freed and its crash stops nothing else."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.metadata import entry_points
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import jax

from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from experiments.ui import runtime


class Outcome(NamedTuple):
    """What some work returned, or the message of the error that stopped it."""

    value: Any = None
    error: str = ""


def attempt(work: Callable[..., Any], config: RunConfig, *arguments: Any) -> Outcome:
    """Calls `work(config, *arguments)` in a child process, and returns its value or its error.

    A model that was registered, not installed, exists only in this process, so its work stays here.
    """
    key = f"{config.spec.task.name}.{config.spec.name}"
    if key not in entry_points(group="ehr_jax.models").names:
        outcome = _caught(work, config, *arguments)
        jax.clear_caches()
        return outcome
    context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(theirs, work, config.to_json(), *arguments))
    sys.stdout.flush()
    process.start()
    theirs.close()
    with ours:
        try:
            outcome = ours.recv()
        except EOFError:
            process.join()
            return Outcome(error=_cause(process.exitcode or 0))
    process.join()
    return outcome


def _cause(exit_code: int) -> str:
    if exit_code >= 0:
        return f"its process ended with code {exit_code}."
    name = signal.Signals(-exit_code).name
    hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return f"its process was ended by {name}{hint}."


def _serve(pipe: Connection, work: Callable[..., Any], saved: dict, *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it, and we follow the parent.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runtime.hide_duplicate_errors()
    pipe.send(_caught(work, RunConfig.from_json(saved), *arguments))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _caught(work: Callable[..., Any], *arguments: Any) -> Outcome:
    try:
        return Outcome(work(*arguments))
    except (UserError, OSError) as error:
        return Outcome(error=str(error))
    except Exception as error:
        traceback.print_exc()
        return Outcome(error=f"{type(error).__name__}: {error}")
