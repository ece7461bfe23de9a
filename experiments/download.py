"""Fetches an open dataset from its publisher, and checks that each file is whole.

Example:
  ehr-jax download --dataset=mimic4_demo
"""

from pathlib import Path

from absl import flags

from experiments.ui import cli
lazy from ehr_jax.datasets.download import download, find_release
lazy from experiments.ui.progress import Activity


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `ehr-jax download`."""
    names = "meps, mimic3_demo, mimic4_demo or diabetes130."
    flags.DEFINE_string("dataset", None, names, flag_values, required=True)
    flags.DEFINE_string("data_dir", "", "Where the files go; data/DATASET by default.", flag_values)
    flags.DEFINE_string("mirror", "", "The URL of a copy of the publisher's folder.", flag_values)


def main(flag_values: flags.FlagValues) -> None:
    """Fetches the files that the dataset's folder lacks."""
    folder = Path(flag_values.data_dir or f"data/{flag_values.dataset}").expanduser()
    if terms := find_release(flag_values.dataset).terms:
        print(terms)
    with Activity(f"Fetching {flag_values.dataset}"):
        fetched = download(flag_values.dataset, folder, flag_values.mirror)
    print(f"{flag_values.dataset} is complete in {folder}. Files fetched: {len(fetched)}.")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
