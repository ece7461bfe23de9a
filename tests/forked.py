"""Runs `train` in a forked process that meets a fault at a chosen moment.

The processes are forked from a server that has imported everything but started no JAX backend,
so each is a cheap, fresh start.
"""

import gc
import multiprocessing
import os
import re
import resource
import signal
import sys
import threading
from typing import NamedTuple

import jax

import ehr_jax
from ehr_jax.training import fit
from experiments import train
from experiments.ui import cli
from tests.tiny import TINY

_SLOW_IMPORTS = [
    "pytest",
    "orbax.checkpoint",
    "matplotlib.figure",
    "experiments.ui.tensorboard",
    "tensorboard.summary.writer.record_writer",
]
_SLOW_IMPORTS += ["experiments.report.page", "ehr_jax.api", "jax.experimental.pallas"]
_CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir"}


class Fault(NamedTuple):
    """It comes `delay_s` after the `count`th change to a path that matches `where`.

    A delay ends before the next checkpoint does, however quick the machine.
    `what` is a signal, or None for a disk that is full from then on.
    """

    what: signal.Signals | None
    where: str
    count: int = 1
    delay_s: float = 0.0


class Command:
    def __init__(self, folder, fault=None, flags=()):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, *_SLOW_IMPORTS])
        self._output, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_train, args=(folder, fault, flags, theirs))
        self.process.start()
        theirs.close()

    def finish(self):
        """The exit code, and all that was printed."""
        self.process.join(timeout=120)
        self.process.kill()
        self.process.join()
        with self._output, os.fdopen(os.dup(self._output.fileno())) as printed:
            return self.process.exitcode, printed.read()


def _train(folder, fault, flags, output):
    sys.stdout, sys.stderr = (os.fdopen(os.dup2(output.fileno(), own), "w", 1) for own in (1, 2))
    gc.freeze()  # A collection would copy every page of the server's.
    os.chdir(folder)
    for name in [name for name in os.environ if "proxy" in name.lower()]:
        del os.environ[name]  # They can hang the start of several hosts.
    os.environ["EHR_JAX_CACHE"] = str(folder / "cache")
    jax.config.update("jax_compilation_cache_dir", str(folder.parent / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    ehr_jax.register(TINY)
    fit.CHECKPOINT_INTERVAL_S = 0
    if fault:
        _await(fault)
    run = "--model=tiny --dataset=table --data_dir=../events.csv --workdir=run --seeds=0,1"
    cli.execute(train.define_flags, train.main, "", ["train", *run.split(), *flags])


def _await(fault):
    changes = []

    def strike():
        if fault.what:
            os.kill(os.getpid(), fault.what)
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    def hear(event, arguments):
        commits = event == "os.rename" and re.search(r"checkpoints/[^/]+$", str(arguments[0]))
        if commits and fault.delay_s and len(changes) >= fault.count:
            strike()
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and re.search(fault.where, str(arguments[0])):
            changes.append(event)
            if len(changes) == fault.count:
                threading.Timer(fault.delay_s, strike).start() if fault.delay_s else strike()

    sys.addaudithook(hear)
