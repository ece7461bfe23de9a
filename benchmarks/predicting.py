"""Times prediction: one patient warm, one patient from a cold command, and a stream of many.

python -m benchmarks.predicting
"""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from absl import flags

import ehr_jax
from benchmarks.figures import headline
from benchmarks.hospitals import define_folder_flag, hospital
from benchmarks.processes import run_command
from ehr_jax import readers
from experiments.ui import cli

TRAINING_PATIENTS = 12_000
WARM_PATIENTS = 100


def define_flags(flag_values: flags.FlagValues) -> None:
    define_folder_flag(flag_values)
    flags.DEFINE_integer("patients", 100_000, "In the stream.", 1, flag_values=flag_values)


def main(flag_values: flags.FlagValues) -> None:
    patients, sizes = flag_values.patients, (TRAINING_PATIENTS, flag_values.patients)
    training, stream = (event_table(flag_values.hospitals, size) for size in sizes)
    with tempfile.TemporaryDirectory() as temporary:
        runs = {model: Path(temporary, model) for model in ("csrec", "shgt")}
        # Commands come first, because Linux starts a child's peak memory from its parent's.
        for model, workdir in runs.items():
            options = {"model": model, "dataset": "table", "data_dir": training, "epochs": 1}
            run_command("train", workdir=workdir, **options)
            time_the_command(model, workdir, stream, patients)
        for model, workdir in runs.items():
            time_the_api(model, ehr_jax.load(workdir), training, stream)


def time_the_command(model: str, workdir: Path, stream: Path, patients: int) -> None:
    one, output = workdir / "one.csv", workdir / "out.parquet"
    one.write_text("".join(line for line in example_lines() if not line.startswith("ben")))
    predict = functools.partial(
        run_command, "predict", cache=workdir / "cache", workdir=workdir, output=output
    )
    first, *later = (predict(input=one).seconds for _ in range(4))
    headline(
        f"{model}: the command for one patient takes {first:.1f} s, "
        f"then {statistics.median(later):.1f} s with its compilation cached"
    )
    seconds, peak_gb, _ = predict(input=stream)
    headline(f"{model}: the command for {patients:,} takes {seconds:.1f} s and {peak_gb:.2f} GB")


def time_the_api(model: str, run: ehr_jax.Run, training: Path, stream: Path) -> None:
    events = readers.read(ehr_jax.Source("table", str(training))).events
    ids = np.random.default_rng(0).choice(events["patient_id"].unique(), WARM_PATIENTS)
    columns = ["patient_id", "visit_id", "time", "kind", "code", "system"]
    frames = [events.loc[events["patient_id"] == each, columns].astype(str) for each in ids]
    for name, inputs in ("a DataFrame", frames), ("`read`", [*map(run.read, frames)]):
        for _ in range(2):  # The first round compiles.
            times = [1000 * timed(run.predict, each) for each in inputs]
        median, slow = np.percentile(times, [50, 90])
        headline(f"{model}: a warm patient from {name}: {median:.1f} ms, 90% within {slow:.1f}")
    patients = run.read(stream)
    for state in "compiling", "warm":
        seconds = timed(lambda: sum(map(len, run.stream(patients))))
        headline(f"{model}: a parsed stream, {state}: {len(patients) / seconds:,.0f} patients/s")


def timed(function: Callable, *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def example_lines() -> list[str]:
    example = Path(__file__).parents[1] / "data" / "examples" / "events.csv"
    return example.read_text().splitlines(keepends=True)


def event_table(folder: str, patients: int) -> Path:
    raw = hospital(folder, patients)
    prepared = raw.with_suffix(".parquet")
    if not prepared.exists():
        run_command("prepare", dataset="synthetic", data_dir=raw, output=prepared)
    return prepared


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
