"""Trains and scores one model. Running the same command again resumes it.

Examples:
  ehr-jax train --model=csrec --dataset=synthetic
  ehr-jax train --model=shgt --dataset=mimic4 --seeds=0,1,2,3,4 --set=width=128
"""

import contextlib
import shlex

from absl import flags

import ehr_jax
from ehr_jax import registry
from experiments.ui import cli, runtime
lazy from experiments.report.page import PAGE, write_short_report
lazy from experiments.ui.console import show_results
lazy from experiments.ui.tensorboard import LoggingObserver


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax train`."""
    cli.define_model_flags(flag_values)
    flags.DEFINE_string("variant", "", "A named form of the model, such as w/o-S.", flag_values)
    cli.define_run_flags(flag_values, seeds="0", workdir="MODEL-DATASET-HASH")
    runtime.define_host_flags(flag_values)


def main(flag_values: flags.FlagValues) -> None:
    """Trains or resumes the run. On several hosts, only the first prints and reports."""
    registry.model_spec(flag_values.model, flag_values.task)  # A mistyped name fails at once.
    source, seeds, ddi_file, settings = cli.options(flag_values)
    is_first_host = runtime.join_hosts(flag_values)
    with LoggingObserver() if is_first_host else contextlib.nullcontext() as observer:
        run = ehr_jax.train(
            flag_values.model,
            source,
            workdir=flag_values.workdir,
            task=flag_values.task,
            seeds=seeds,
            variant=flag_values.variant,
            ddi_file=ddi_file,
            settings=settings,
            observer=observer,
        )
    if is_first_host:
        show_results(run.metrics)
        write_short_report(run.workdir, cli.command_line("train", flag_values))
        print(f"Results are in {run.workdir}")
        print(f"The report is {run.workdir / PAGE}")
        folder = shlex.quote(str(run.workdir))
        print(f"For new patients: ehr-jax predict --workdir={folder} --input=EVENTS.csv")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
