"""Diabetes 130-US Hospitals: one row for each encounter, with three diagnoses and 23 drugs."""

import re
from pathlib import Path

import numpy as np

from ehr_jax.readers import values
from ehr_jax.readers.collector import Collector
from ehr_jax.readers.files import DatasetFiles, TableFiles, find_tables, named
from ehr_jax.readers.records import Records
from ehr_jax.readers.visits import VisitAttributes, VisitIndex
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.terminology.drugs import DrugMapper

_TABLE = "diabetic_data"
_DIAGNOSES = ("diag_1", "diag_2", "diag_3")
DRUGS = (
    "metformin", "repaglinide", "nateglinide", "chlorpropamide", "glimepiride", "acetohexamide",
    "glipizide", "glyburide", "tolbutamide", "pioglitazone", "rosiglitazone", "acarbose",
    "miglitol", "troglitazone", "tolazamide", "examide", "citoglipton", "insulin",
    "glyburide-metformin", "glipizide-metformin", "glimepiride-pioglitazone",
    "metformin-rosiglitazone", "metformin-pioglitazone",
)  # fmt: skip
_DOSE_CHANGES = {word.lower(): word for word in ("No", "Steady", "Up", "Down")}
_AGE_MIDPOINTS = {f"[{age}-{age + 10})": str(age + 5) for age in range(0, 100, 10)}
# There are no dates. A visit starts as many seconds after this as its encounter id.
_EPOCH = np.datetime64("1999-01-01", "s")


def find(path: Path) -> DatasetFiles:
    """Finds the file of encounters, which is `path` or lies below it."""
    return {_TABLE: TableFiles.at(path)} if path.is_file() else find_tables(path, [_TABLE])


def read(tables: DatasetFiles, mapper: DrugMapper) -> Records:
    """Reads each encounter as a visit."""
    origin = tables[_TABLE].origin
    columns = named("encounter_id", "patient_nbr", "gender", "age", *_DIAGNOSES, *DRUGS)
    rows = tables[_TABLE].read(columns, columns)
    patient, visit = (
        values.required_ids(rows[name], origin) for name in ("patient_nbr", "encounter_id")
    )
    attributes: VisitAttributes = {
        "time": _EPOCH + values.numbers(visit, origin, 0, 10**10).astype("timedelta64[s]"),
        "age": values.numbers(rows["age"].recode(_AGE_MIDPOINTS.get), origin, 0, 100),
        "sex": values.sexes(rows["gender"]),
    }
    visits = VisitIndex(patient, visit, attributes, origin)
    collector = Collector(visits, mapper)
    numbers = visits.locate(visit, patient, origin)
    for rank, name in enumerate(_DIAGNOSES, start=1):
        code = rows[name].recode(_restore_zeros)
        system, ranks = Column.constant("system", "icd9", rows.size), np.full(rows.size, rank)
        collector.add_codes("diagnosis", numbers, code, system, origin, ranks)
    for drug in DRUGS:
        change = values.choices(values.require_filled(rows[drug], origin), origin, _DOSE_CHANGES)
        given = ~change.holds("No")
        orders = Rows(name=Column.constant("name", drug, given.sum()))
        collector.add_drugs(numbers[given], orders, origin)
    return collector.finish()


def _restore_zeros(code: str) -> str | None:
    """The publishers cut codes to their category, but for 250.xx, so `38` can only be 038."""
    if code == "?":
        return None
    return re.sub(r"^\d+", lambda digits: digits[0].zfill(3), re.sub(r"[.,]0$", "", code))
