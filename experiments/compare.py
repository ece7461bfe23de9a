"""Trains several models on one split and writes a report. The same command resumes it.

Examples:
  ehr-jax compare --models=csrec,gamenet,lr --dataset=synthetic --seeds=0
  ehr-jax compare --task=diagnosis --dataset=mimic4
"""

from absl import flags

from experiments.ui import cli
lazy from experiments.studies.conduct import conduct
lazy from experiments.studies.plans import Planner


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax compare`."""
    flags.DEFINE_string("task", "", "diagnosis or medication; --models may imply it.", flag_values)
    flags.DEFINE_string("models", "", "Such as csrec,lr; all the task's by default.", flag_values)
    cli.define_run_flags(flag_values, seeds="0,1,2,3,4", workdir="compare-TASK-DATASET-HASH")


def main(flag_values: flags.FlagValues) -> None:
    """Plans the comparison, trains its runs and writes the report."""
    planner = Planner(cli.options(flag_values), flag_values.task, models=flag_values.models)
    folder = planner.workdir(flag_values.workdir, f"compare-{planner.task}")
    conduct(planner.plan(["comparison"]), folder, cli.command_line("compare", flag_values))


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
