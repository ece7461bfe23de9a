"""Reads each supported dataset into the event table. `docs/datasets.md` gives the rules."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ehr_jax.errors import UserError, unknown_name
from ehr_jax.readers import diabetes130, meds, mimic, omop, table
from ehr_jax.readers.files import MissingData, Tables
from ehr_jax.readers.records import Records, Source
from ehr_jax.terminology.drugs import DrugMapper

__all__ = ["DATASETS", "from_dataframe", "read", "source_files"]


class _Reader(NamedTuple):
    find: Callable[[Path], Tables]
    read: Callable[[Tables, DrugMapper], Records]
    how_to_get: str


_MIMIC3 = functools.partial(mimic.read, mimic.MIMIC3)
_MIMIC4 = functools.partial(mimic.read, mimic.MIMIC4)
_DOWNLOAD = "Fetch it with `python -m experiments.download --dataset={dataset}`."
_CREDENTIALED = "It needs credentialed access: download it from https://physionet.org/content/"
_READERS = {
    "mimic3": _Reader(mimic.find, _MIMIC3, f"{_CREDENTIALED}mimiciii/ and pass --data_dir."),
    "mimic4": _Reader(mimic.find, _MIMIC4, f"{_CREDENTIALED}mimiciv/ and pass --data_dir."),
    "mimic3_demo": _Reader(mimic.find, _MIMIC3, _DOWNLOAD),
    "mimic4_demo": _Reader(mimic.find, _MIMIC4, _DOWNLOAD),
    "diabetes130": _Reader(diabetes130.find, diabetes130.read, _DOWNLOAD),
    "omop": _Reader(omop.find, omop.read, "Give --data_dir the CDM's tables as CSV or Parquet."),
    "meds": _Reader(meds.find, meds.read, "Give --data_dir the MEDS root, which holds data/."),
    "table": _Reader(table.find, table.read, "Give --data_dir a file of events."),
    "synthetic": _Reader(
        mimic.find, _MIMIC4, "Write one with `python -m experiments.synthesize --output=FOLDER`."
    ),
}
DATASETS = tuple(_READERS)


def read(source: Source) -> Records:
    """The source's events and their coverage."""
    tables = _find(source)
    return _READERS[source.dataset].read(tables, _mapper(source.drug_map))


def from_dataframe(frame: pd.DataFrame, drug_map: str = "") -> Records:
    """Reads an event table that is in memory, by the rules of the `table` dataset."""
    return table.from_dataframe(frame, _mapper(drug_map))


def source_files(source: Source) -> list[Path]:
    """Every file that `read` depends on, found without reading any."""
    files = [path for found in _find(source).values() for path in found.paths]
    return [*files, _drug_map_path(source.drug_map)] if source.drug_map else files


def _find(source: Source) -> Tables:
    if source.dataset not in _READERS:
        raise unknown_name("dataset", source.dataset, DATASETS)
    reader = _READERS[source.dataset]
    path = Path(source.data_dir or f"data/{source.dataset}").expanduser()
    if source.dataset == "synthetic" and not source.data_dir:
        from ehr_jax import synthetic  # only this dataset pays for the import

        path = synthetic.default_hospital()
    try:
        if not path.exists():
            raise MissingData(f"{path} does not exist.")
        return reader.find(path)
    except MissingData as error:
        raise UserError(
            f"Cannot read {source.dataset}: {error} "
            f"{reader.how_to_get.format(dataset=source.dataset)} "
            "To try without any data, pass --dataset=synthetic and no --data_dir."
        ) from None


def _drug_map_path(drug_map: str) -> Path:
    path = Path(drug_map).expanduser()
    if not path.is_file():
        raise UserError(f"--drug_map names {path}, which is not a file.")
    return path


def _mapper(drug_map: str) -> DrugMapper:
    return DrugMapper(_drug_map_path(drug_map) if drug_map else None)
