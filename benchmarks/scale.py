"""Times whole commands, from raw files to test scores, at MIMIC-IV's size and at a tenth of it.

python -m benchmarks.scale
"""

import statistics
import tempfile
from pathlib import Path

from absl import flags

from benchmarks.figures import headline
from benchmarks.hospitals import MIMIC4_PATIENTS, define_folder_flag, hospital
from benchmarks.processes import Finished, run_command, run_training
from experiments.ui import cli

MODELS = {
    "csrec": [],
    "shgt": ["--variant=linear", "--set=max_patients=0", "--set=after_year=0"],
}
_HELP_REPEATS = 9


def define_flags(flag_values: flags.FlagValues) -> None:
    define_folder_flag(flag_values)
    flags.DEFINE_integer("patients", MIMIC4_PATIENTS, "Admitted.", 1000, flag_values=flag_values)
    flags.DEFINE_list("models", [*MODELS], "Which to train.", flag_values)


def train(model: str, data: Path) -> Finished:
    """With empty caches, and until validation stops it."""
    options = {"model": model, "dataset": "mimic4", "data_dir": data}
    with tempfile.TemporaryDirectory() as cache:
        finished, metrics = run_training(*MODELS[model], cache=Path(cache), **options)
    cohort, timing = metrics["cohort"], metrics["timing"]
    [(metric, best)] = metrics["validation"].items()
    print(
        f"{model}, {cohort['patients']:,} patients and {cohort['visits']:,} visits in the cohort: "
        f"{finished.seconds:.0f} s and {finished.peak_gb:.2f} GB, "
        f"with {timing['compile_s']:.0f} s of compiling and {timing['train_s']:.0f} s of steps in "
        f"{len(metrics['curves']['loss'][0])} epochs; validation {metric} {best['mean']:.4f}"
    )
    return finished


def main(flag_values: flags.FlagValues) -> None:
    helps = [run_command("train", "--help").seconds for _ in range(_HELP_REPEATS)]
    headline(f"--help answers in {statistics.median(helps):.2f} s")
    sizes = flag_values.patients // 10, flag_values.patients
    for model in flag_values.models:
        small, large = (train(model, hospital(flag_values.hospitals, size)) for size in sizes)
        headline(
            f"{model} on {sizes[1]:,} patients takes {large.seconds:.0f} s and "
            f"{large.peak_gb:.1f} GB: {large.seconds / small.seconds:.1f}x the time of a tenth "
            f"of them, and {large.peak_gb / small.peak_gb:.1f}x the memory"
        )


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
