"""Reads each supported dataset into the event table. `docs/datasets.md` gives the rules."""

import functools
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from ehr_jax.errors import UserError, unknown_name
from ehr_jax.readers.files import DatasetFiles, MissingData
from ehr_jax.readers.records import Records, Source
from ehr_jax.terminology.drugs import DrugMapper
lazy from ehr_jax import synthetic
lazy from ehr_jax.readers import diabetes130, meds, meps, mimic, omop, table

__all__ = ["DATASETS", "from_dataframe", "read", "source_files"]

type _Find = Callable[[Path], DatasetFiles]
type _Read = Callable[[DatasetFiles, DrugMapper], Records]

_DOWNLOAD = "Fetch it with `python -m experiments.download --dataset={dataset}`."
_CREDENTIALED = "It needs credentialed access: download it from https://physionet.org/content/"
_HOW_TO_GET = {
    "mimic3": f"{_CREDENTIALED}mimiciii/ and pass --data_dir.",
    "mimic4": f"{_CREDENTIALED}mimiciv/ and pass --data_dir.",
    "mimic3_demo": _DOWNLOAD,
    "mimic4_demo": _DOWNLOAD,
    "diabetes130": _DOWNLOAD,
    "meps": _DOWNLOAD,
    "omop": "Give --data_dir the CDM's tables as CSV or Parquet.",
    "meds": "Give --data_dir the MEDS root, which holds data/.",
    "table": "Give --data_dir a file of events.",
    "synthetic": "Write one with `python -m experiments.synthesize --output=FOLDER`.",
}
DATASETS = tuple(_HOW_TO_GET)


def read(source: Source) -> Records:
    """Reads a dataset's files into the event table, and counts what was left out.

    >>> import tempfile
    >>> from ehr_jax.synthetic import write_hospital
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_hospital(Path(folder), patients=20)
    ...     records = read(Source("mimic4", data_dir=folder))
    >>> records.coverage.patients
    20
    >>> list(records.events.columns[:5])
    ['patient_id', 'visit_id', 'time', 'kind', 'code']
    """
    _, read_tables = _reader(source.dataset)
    return read_tables(_find(source), _mapper(source.drug_map))


def from_dataframe(frame: pd.DataFrame, drug_map: str = "") -> Records:
    """Reads an event table that is in memory, by the rules of the `table` dataset.

    >>> frame = pd.DataFrame(
    ...     {"kind": ["diagnosis", "medication"], "code": ["I11.9", "Lisinopril 10 mg"]}
    ... ).assign(patient_id="p1", visit_id="v1")
    >>> from_dataframe(frame).events[["kind", "code", "system"]]
             kind     code system
    0   diagnosis     I119  icd10
    1  medication  C09AA03    atc

    Args:
        frame: One row for each code of each visit. `docs/datasets.md` lists the columns.
        drug_map: A user's table from NDC, RxCUI or name to ATC. Empty means none.
    """
    return table.from_dataframe(frame, _mapper(drug_map))


def source_files(source: Source) -> list[Path]:
    """Lists every file that `read` depends on, without reading any."""
    files = [path for found in _find(source).values() for path in found.paths]
    return [*files, _drug_map_path(source.drug_map)] if source.drug_map else files


def _reader(dataset: str) -> tuple[_Find, _Read]:
    """The functions that find and read a dataset. Only its own module is imported."""
    match dataset:
        case "mimic3" | "mimic3_demo":
            return mimic.find, functools.partial(mimic.read, mimic.MIMIC3)
        case "mimic4" | "mimic4_demo" | "synthetic":
            return mimic.find, functools.partial(mimic.read, mimic.MIMIC4)
        case "diabetes130":
            return diabetes130.find, diabetes130.read
        case "meps":
            return meps.find, meps.read
        case "omop":
            return omop.find, omop.read
        case "meds":
            return meds.find, meds.read
        case "table":
            return table.find, table.read
    raise unknown_name("dataset", dataset, DATASETS)


def _find(source: Source) -> DatasetFiles:
    find, _ = _reader(source.dataset)
    path = Path(source.data_dir or f"data/{source.dataset}").expanduser()
    if source.dataset == "synthetic" and not source.data_dir:
        path = synthetic.default_hospital()
    try:
        if not path.exists():
            raise MissingData(f"{path} does not exist.")
        return find(path)
    except MissingData as error:
        raise UserError(
            f"Cannot read {source.dataset}: {error} "
            f"{_HOW_TO_GET[source.dataset].format(dataset=source.dataset)} "
            "To try without any data, pass --dataset=synthetic and no --data_dir."
        ) from None


def _drug_map_path(drug_map: str) -> Path:
    path = Path(drug_map).expanduser()
    if not path.is_file():
        raise UserError(f"--drug_map names {path}, which is not a file.")
    return path


def _mapper(drug_map: str) -> DrugMapper:
    return DrugMapper(_drug_map_path(drug_map) if drug_map else None)
