"""Times one command with five seeds, beside five commands with one each.

python -m benchmarks.seeds --demo=data/mimic4_demo
"""

import tempfile
from pathlib import Path

from absl import flags

from benchmarks.figures import headline
from benchmarks.hospitals import MIMIC4_PATIENTS, define_folder_flag, hospital
from benchmarks.processes import run_training
from experiments.ui import cli

SEEDS = "0", "1", "2", "3", "4"


def define_flags(flag_values: flags.FlagValues) -> None:
    define_folder_flag(flag_values)
    flags.DEFINE_string("demo", "data/mimic4_demo", "The MIMIC-IV demo's folder.", flag_values)
    flags.DEFINE_integer("epochs", 1, "On the large data.", 1, flag_values=flag_values)


def train(cache: Path, seeds: str, options: dict[str, object]) -> tuple[float, float]:
    """The seconds of the whole command, and of its training steps."""
    whole, metrics = run_training(cache=cache, seeds=seeds, **options)
    return whole.seconds, metrics["timing"]["train_s"]


def race(title: str, rounds: tuple[str, ...], **options: object) -> None:
    """Each side starts with empty caches of its own, which its later commands then use."""
    with tempfile.TemporaryDirectory() as folder:
        for state in rounds:
            together, steps = train(Path(folder, "together"), ",".join(SEEDS), options)
            alone = [train(Path(folder, "apart"), seed, options) for seed in SEEDS]
            apart, one_seed_steps = sum(whole for whole, _ in alone), alone[0][1]
            headline(
                f"five {options['model']} seeds on {title}, {state} caches: {together:.1f} s, "
                f"{together / apart:.0%} of five commands' {apart:.1f} s; "
                f"{together / alone[0][0]:.1f}x one seed, {steps / one_seed_steps:.1f}x in steps"
            )


def main(flag_values: flags.FlagValues) -> None:
    large = hospital(flag_values.hospitals, MIMIC4_PATIENTS // 10)
    on_large = {"dataset": "mimic4", "data_dir": large, "epochs": flag_values.epochs}
    for model in "csrec", "shgt":
        on_demo = {"dataset": "mimic4_demo", "data_dir": flag_values.demo}
        race("the demo", ("empty", "filled"), model=model, **on_demo)
        race("a tenth of MIMIC-IV's size", ("empty",), model=model, **on_large)


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
