"""Scores a trained run on the patients of another dataset, with the vocabulary's coverage.

Example:
  ehr-jax evaluate --workdir=runs/RUN --dataset=mimic4 --output=on-mimic4.json
"""

from absl import flags

from experiments.ui import cli, paths
lazy from ehr_jax import readers
lazy from ehr_jax.storage.files import write_json
lazy from experiments.ui.console import show_cohort, show_results
lazy from experiments.ui.progress import Activity


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax evaluate`."""
    flags.DEFINE_string("workdir", None, "A trained run's folder.", flag_values, required=True)
    cli.define_source_flags(flag_values)
    flags.DEFINE_string("output", "", "A JSON file for the metrics.", flag_values)
    flags.DEFINE_bool("keep_seen", False, "Also score patients it was trained on.", flag_values)


def main(flag_values: flags.FlagValues) -> None:
    """Scores the run on the dataset, and prints or writes the metrics."""
    source = cli.source(flag_values)
    target = paths.output(flag_values.output) if flag_values.output else None
    with Activity("Reading and scoring"):
        run = paths.load_run(flag_values.workdir)
        if target:
            paths.refuse_to_overwrite(target, [*readers.source_files(source), *run.files])
        evaluation = run.evaluate(source, keep_seen=flag_values.keep_seen)
    show_cohort(evaluation.cohort)
    show_results(evaluation.metrics)
    if seen := evaluation.metrics["seen_left_out"]:
        print(f"Left out {seen:,} patients whom the run was trained or validated on.")
    print("Patients whom it saw under other ids inflate the scores.")
    if target:
        write_json(target, evaluation.metrics)
        print(f"Wrote the metrics to {target}")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
