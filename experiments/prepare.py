"""Writes a dataset's event table as Parquet, and prints what was and was not read.

Example:
  ehr-jax prepare --dataset=synthetic --output=events.parquet
  ehr-jax train --model=csrec --dataset=table --data_dir=events.parquet
"""

from absl import flags

from ehr_jax.errors import UserError
from experiments.ui import cli, paths
lazy from ehr_jax import readers
lazy from ehr_jax.readers import table
lazy from experiments.ui.progress import Activity


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax prepare`."""
    cli.define_source_flags(flag_values)
    flags.DEFINE_string("output", None, "The Parquet file to write.", flag_values, required=True)


def main(flag_values: flags.FlagValues) -> None:
    """Reads the dataset and writes its event table."""
    source, output = cli.source(flag_values), paths.output(flag_values.output)
    if output.suffix.lower() != ".parquet":
        raise UserError(f"--output must name a file that ends in .parquet, not {output}.")
    paths.refuse_to_overwrite(output, readers.source_files(source))
    with Activity("Reading records") as activity:
        records = readers.read(source)
        if records.events.empty:
            raise UserError(" ".join(["No visit has a usable code.", *records.coverage.summary()]))
        activity.update("Writing events")
        table.write(records, output)
    print(*records.coverage.summary(), sep="\n")
    print(f"Wrote {len(records.events):,} events to {output}.")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
