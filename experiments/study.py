"""Runs experiments on one model and writes a report. The same command resumes it.

Examples:
  ehr-jax study --name=paper --model=shgt --dataset=mimic3
  ehr-jax study --name=grid --model=csrec --dataset=synthetic --grid=dropout=0.1,0.3
"""

from absl import flags

from experiments.ui import cli
lazy from experiments.studies.conduct import conduct
lazy from experiments.studies.plans import Planner, names_in


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax study`."""
    names = "paper, ablation, sensitivity, grid, protocol or comparison; commas join several."
    flags.DEFINE_string("name", None, names, flag_values, required=True)
    cli.define_model_flags(flag_values)
    flags.DEFINE_string("models", "", "To compare it with; all the task's by default.", flag_values)
    flags.DEFINE_multi_string("grid", [], "key=a,b,c for grid or sensitivity.", flag_values)
    cli.define_run_flags(flag_values, seeds="0,1,2,3,4", workdir="NAME-MODEL-DATASET-HASH")


def main(flag_values: flags.FlagValues) -> None:
    """Plans the studies, trains their runs and writes the report."""
    planner = Planner(
        cli.options(flag_values),
        flag_values.task,
        model=flag_values.model,
        models=flag_values.models,
        grid=flag_values.grid,
    )
    names = names_in(flag_values.name)
    plan = planner.plan(names)
    folder = planner.workdir(flag_values.workdir, "-".join([*names, flag_values.model]))
    conduct(plan, folder, cli.command_line("study", flag_values))


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
