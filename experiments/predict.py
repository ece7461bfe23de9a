"""Scores new patients with a trained run.

Examples:
  ehr-jax predict --workdir=runs/RUN --input=data/examples/events.csv --explain
  ehr-jax predict --workdir=runs/RUN --dataset=omop --input=cdm --output=drugs.parquet
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import flags
lazy import pandas as pd

import ehr_jax
from ehr_jax.errors import UserError
from experiments.ui import cli, paths
lazy from ehr_jax import readers
lazy from ehr_jax.prediction import NOTICE, output
lazy from experiments.ui.listing import printable, show_predictions
lazy from experiments.ui.progress import Activity

_EVENT_TABLE = "A table with the columns patient_id, visit_id, time, kind, code and system"


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax predict`."""

    def text(name: str, meaning: str) -> None:
        flags.DEFINE_string(name, "", meaning, flag_values)

    flags.DEFINE_string("workdir", None, "A trained run's folder.", flag_values, required=True)
    text("input", f"{_EVENT_TABLE}, or with --dataset that dataset's folder.")
    cli.define_source_flags(flag_values, dataset="table")
    text("output", "A .csv, .parquet or .json file; without one, a table is printed.")
    flags.DEFINE_multi_string("patients", [], "Only the patients with these ids.", flag_values)
    text(
        "visit",
        "Prescribe for the last or the next visit. By default, the last if it has no drugs.",
    )
    flags.DEFINE_integer("top_k", 10, "Labels for each patient.", 1, flag_values=flag_values)
    flags.DEFINE_integer("seed", None, "One seed in place of all.", flag_values=flag_values)
    flags.DEFINE_bool("raw", False, "Skip calibration.", flag_values)
    flags.DEFINE_multi_string("avoid", [], "Drug names or ATC classes to leave out.", flag_values)
    text("max_severity", "The worst interaction allowed: none, minor, moderate or major.")
    text("contraindications", "A table of drug-disease rules, in place of ours.")
    flags.DEFINE_bool("safety", True, "On by default; --nosafety skips the check.", flag_values)
    flags.DEFINE_bool("explain", False, "Give causes, and a page for each patient.", flag_values)


def main(flag_values: flags.FlagValues) -> None:
    """Reads the patients' records, and prints or writes their predictions."""
    source = _source(flag_values)
    target = paths.output(flag_values.output) if flag_values.output else None
    names = "top_k", "seed", "raw", "max_severity", "contraindications"
    options: dict[str, Any] = {name: flag_values[name].value for name in names}
    options["avoid"] = _items(flag_values.avoid)
    options |= {} if flag_values.safety else {"safety": False}
    if target:
        output.check_suffix(target)
    # Only predictions go to standard output.
    with Activity("Reading records", stderr=True) as activity:
        say = activity.console.print
        run = paths.load_run(flag_values.workdir)
        if target:
            rules = Path(flag_values.contraindications).expanduser()
            paths.refuse_to_overwrite(target, [*readers.source_files(source), *run.files, rules])
        patients = run.read(source, _items(flag_values.patients), visit=flag_values.visit)
        say("\n".join(map(printable, patients.summary())))
        tables: Iterable[pd.DataFrame]
        if flag_values.explain:
            activity.update("Explaining")
            explanations = run.explain(patients, **options)
            folder = output.write_explanations(explanations, target, run.workdir)
            say(f"Wrote each patient's page, and every cause, to {folder}")
            tables = [pd.concat(explanation.predictions for explanation in explanations)]
        else:
            activity.update("Predicting")
            tables = run.stream(patients, **options)
        if target:
            output.write_tables(target, tables)
            say(f"Wrote the predictions to {target}")
    if not target:
        for table in tables:
            show_predictions(table, run.checkpoint.task)
    print(NOTICE, file=sys.stderr)


def _source(flag_values: flags.FlagValues) -> ehr_jax.Source:
    if flag_values.input and flag_values.data_dir:
        raise UserError("--input and --data_dir mean the same. Give only one.")
    path = flag_values.input or flag_values.data_dir
    if flag_values.dataset == "table" and not Path(path or "data/table").expanduser().exists():
        absent = f"{path} does not exist. " if path else ""
        raise UserError(f"{absent}Give --input an event table: {_EVENT_TABLE.lower()}.")
    return ehr_jax.Source(flag_values.dataset, path, flag_values.drug_map)


def _items(values: list[str]) -> list[str]:
    """The items of a flag that may be repeated, and may hold several between commas."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
