"""Times raw MIMIC-IV files to a cohort, beside pyarrow's bare streaming and PyHealth 2.1.

Example:
    python -m benchmarks.reading
    python -m benchmarks.reading --peer_python=PYHEALTH_VENV/bin/python

PyHealth needs its own environment, with Python 3.12 or later: `pip install pyhealth==2.1.0`.
"""

import dataclasses
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import rich
from absl import flags
from rich.table import Table

from benchmarks.figures import headline
from benchmarks.hospitals import MIMIC4_PATIENTS, define_folder_flag, hospital
from benchmarks.processes import run_process
from experiments.ui import cli

PEER_SIZE_DIVISOR = 10
PEER_WORKER_COUNTS = (1, 2)
PYARROW, COLD, CACHED = "pyarrow, streaming only", "ehr-jax, cold", "ehr-jax, cached"
NOTES = """\
Each run is a new process. `work` starts after its imports; `whole` includes start-up and exit.
Times are from the run with the median `work`. Peak RSS is that of the largest single process."""
PEER_NOTES = """\
PyHealth's NDC map is a download, so it gets a stand-in that costs nothing. Its peak RSS leaves out
all but one of its processes. Its task keeps visits with all three kinds of code, for any disease,
and writes a sample per visit; ours keeps patients with hypertension. Both read every row."""


@dataclasses.dataclass(frozen=True, order=True)
class Measurement:
    work_s: float
    whole_s: float
    peak_gb: float
    result: str


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "patients", MIMIC4_PATIENTS, "The hospital's size.", lower_bound=1, flag_values=flag_values
    )
    flags.DEFINE_integer(
        "repeats", 3, "Runs of each contestant, in turn.", lower_bound=1, flag_values=flag_values
    )
    define_folder_flag(flag_values)
    flags.DEFINE_string(
        "peer_python", "", "A Python with PyHealth, to race at a tenth of the size.", flag_values
    )


def main(flag_values: flags.FlagValues) -> None:
    folder, repeats = flag_values.hospitals, flag_values.repeats
    print(f"{platform.platform()}, {os.process_cpu_count()} cores\n{NOTES}")
    results = race(folder, flag_values.patients, repeats)
    print_ratio(results, COLD, PYARROW)
    if flag_values.peer_python:
        patients = flag_values.patients // PEER_SIZE_DIVISOR
        results = race(folder, patients, repeats, flag_values.peer_python)
        print_ratio(results, min(map(peer_name, PEER_WORKER_COUNTS), key=results.__getitem__), COLD)
        print(PEER_NOTES)


def race(folder: str, patients: int, repeats: int, peer: str = "") -> dict[str, Measurement]:
    data = hospital(folder, patients)
    runs: dict[str, list[Measurement]] = {}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=data.parent) as cache:
            for name, command in contestants(data, cache, peer):
                runs.setdefault(name, []).append(measure(name, command, cache))
    results = {name: sorted(measurements)[repeats // 2] for name, measurements in runs.items()}

    table = Table(
        "", "work, s", "whole, s", "peak RSS, GB", "gives", title=f"{patients:,} patients"
    )
    for name, run in results.items():
        figures = (f"{figure:.2f}" for figure in (run.work_s, run.whole_s, run.peak_gb))
        table.add_row(name, *figures, run.result)
    rich.print(table)
    return results


def contestants(data: Path, cache: str, peer: str) -> Iterator[tuple[str, list[str]]]:
    def command(python: str, script: str, *arguments: str) -> list[str]:
        return [python, str(Path(__file__).with_name(script)), str(data), *arguments]

    yield PYARROW, command(sys.executable, "reading_pyarrow.py")
    for name in (COLD, CACHED):
        yield name, command(sys.executable, "reading_ehr_jax.py")
    for workers in PEER_WORKER_COUNTS if peer else ():
        own_cache = f"{cache}/pyhealth-{workers}"
        yield peer_name(workers), command(peer, "reading_pyhealth.py", own_cache, str(workers))


def peer_name(workers: int) -> str:
    return f"PyHealth, num_workers={workers}"


def measure(name: str, command: list[str], cache: str) -> Measurement:
    """Runs a contestant, whose last line is its seconds of work and what it produced."""
    whole_s, peak_gb, output = run_process(name, command, EHR_JAX_CACHE=cache)
    work_s, result = output.splitlines()[-1].strip().split(" ", 1)
    return Measurement(float(work_s), whole_s, peak_gb, result)


def print_ratio(results: dict[str, Measurement], slower: str, faster: str) -> None:
    work = results[slower].work_s / results[faster].work_s
    whole = results[slower].whole_s / results[faster].whole_s
    headline(
        f"({slower}) / ({faster}): {work:.1f}x for the work, {whole:.1f}x for the whole process"
    )


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
