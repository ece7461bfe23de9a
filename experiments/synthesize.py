"""Writes an invented hospital in MIMIC-IV's file format.

Example:
  ehr-jax synthesize --patients=20000 --output=data/hospital
  ehr-jax train --model=csrec --dataset=mimic4 --data_dir=data/hospital
"""

import shlex

from absl import flags

from experiments.ui import cli, paths
lazy from ehr_jax.synthetic import write_hospital
lazy from experiments.ui.progress import Activity


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax synthesize`."""
    flags.DEFINE_string("output", None, "A new or empty folder.", flag_values, required=True)
    flags.DEFINE_integer(
        "patients", 3000, "How many; MIMIC-IV has 223000.", flag_values=flag_values
    )
    flags.DEFINE_integer("seed", 0, "The same seed gives the same files.", flag_values=flag_values)


def main(flag_values: flags.FlagValues) -> None:
    """Writes the hospital, and says how to read it."""
    folder = paths.output(flag_values.output, folder=True)
    with Activity("Inventing patients"):
        write_hospital(folder, flag_values.patients, flag_values.seed)
    print(f"Wrote {flag_values.patients:,} invented patients to {folder}.")
    print(f"Read them with --dataset=mimic4 --data_dir={shlex.quote(str(folder))}")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
