"""MIMIC-III 1.4 and MIMIC-IV 1.0 to 3.1: one reader, and what differs between them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ehr_jax.readers import code_checks, joins, times, values
from ehr_jax.readers.collector import MAX_RANK, Collector
from ehr_jax.readers.files import DatasetFiles, TableFiles, find_tables, named
from ehr_jax.readers.records import Records
from ehr_jax.readers.visits import MAX_AGE, VisitAttributes, VisitIndex, plausible_ages
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.terminology.drugs import DrugMapper

_CODE_TABLES = {"diagnosis": "diagnoses_icd", "procedure": "procedures_icd"}
_IDS = ("subject_id", "hadm_id")
_ICD_VERSIONS = {"9": "9", "9.0": "9", "10": "10", "10.0": "10"}


@dataclasses.dataclass(frozen=True)
class Version:
    """What differs between releases.

    Attributes:
        code_column: The column of ICD codes.
        version_column: The column of their ICD version, or None if all are ICD-9.
        patient_columns: What `dating` needs of the patients table.
        dating: Gives `age`, and `year` if known, from each stay's patient and start.
    """

    code_column: str
    version_column: str | None
    patient_columns: tuple[str, ...]
    dating: Callable[[Rows, np.ndarray, str], dict[str, np.ndarray]]


def _from_birth(patients: Rows, start: np.ndarray, origin: str) -> dict[str, np.ndarray]:
    return {"age": plausible_ages(times.years_between(times.parse(patients["dob"], origin), start))}


def _from_anchor(patients: Rows, start: np.ndarray, origin: str) -> dict[str, np.ndarray]:
    """Age and real year. The year is the earliest in the patient's three-year group, as in Chet."""
    elapsed = pd.DatetimeIndex(start).year.to_numpy(np.float64)
    elapsed = elapsed - values.numbers(patients["anchor_year"], origin, 1000, 9999)
    first_year = patients["anchor_year_group"].recode(lambda group: group[:4])
    return {
        "age": plausible_ages(values.numbers(patients["anchor_age"], origin, 0, MAX_AGE) + elapsed),
        "year": values.numbers(first_year, origin, 1000, 9999) + elapsed,
    }


MIMIC3 = Version("icd9_code", None, ("dob",), _from_birth)
MIMIC4 = Version(
    "icd_code", "icd_version", ("anchor_age", "anchor_year", "anchor_year_group"), _from_anchor
)


def find(folder: Path) -> DatasetFiles:
    """Finds the five tables that the reader needs."""
    return find_tables(folder, ["admissions", "patients", *_CODE_TABLES.values(), "prescriptions"])


def read(version: Version, tables: DatasetFiles, mapper: DrugMapper) -> Records:
    """Reads each admission as a visit, streaming the tables of codes and prescriptions."""
    visits = _read_visits(version, tables["admissions"], tables["patients"])
    collector = Collector(visits, mapper)
    columns = named(*_IDS, "seq_num", *filter(None, [version.code_column, version.version_column]))
    for kind, name in _CODE_TABLES.items():
        origin = tables[name].origin
        for rows in tables[name].stream(columns, set(columns) - {"seq_num"}):
            numbers = visits.locate(rows["hadm_id"], rows["subject_id"], origin)
            system = Column.constant("system", "9", rows.size)
            if version.version_column:
                system = values.choices(rows[version.version_column], origin, _ICD_VERSIONS)
            ranks = values.numbers(rows["seq_num"], origin, 0, MAX_RANK)
            code = rows[version.code_column]
            code_checks.refuse_lost_zeros(code, system, kind, origin)
            collector.add_codes(kind, numbers, code, system, origin, ranks)

    origin = tables["prescriptions"].origin
    # Without a table of NDCs the column is of no use, and it multiplies the distinct orders.
    columns = named(*_IDS, "drug_type", "drug", "route", *mapper.code_systems & {"ndc"})
    for rows in tables["prescriptions"].stream(columns, columns):
        numbers = visits.locate(rows["hadm_id"], rows["subject_id"], origin)
        diluents = rows["drug_type"].recode(str.upper).holds("BASE")
        numbers = visits.leave_out(numbers, diluents, "drug rows that are diluents (BASE)")
        collector.add_drugs(numbers, Rows(rows, name=rows["drug"]), origin)
    return collector.finish()


def _read_visits(version: Version, admissions: TableFiles, patients: TableFiles) -> VisitIndex:
    origin = admissions.origin
    stays = admissions.read(named(*_IDS, "admittime", "deathtime"), [*_IDS, "admittime"])
    patient, visit = (values.required_ids(stays[name], origin) for name in _IDS)
    deathtime = stays["deathtime"]
    start = times.parse(values.require_filled(stays["admittime"], origin), origin, [deathtime])
    death = times.parse(deathtime, origin, [stays["admittime"]])
    # Some deaths are stamped before the start of their own stay, which still took place.
    death = np.maximum(death, start + np.timedelta64(1, "s"))

    columns = named("subject_id", "gender", *version.patient_columns)
    people = joins.of_listed_patients(patient, patients.read(columns, columns), patients.origin)
    attributes: VisitAttributes = {
        "time": start,
        "death": joins.earliest_of_patients(patient, patient, death),
        "sex": values.sexes(people["gender"]),
        **version.dating(people, start, patients.origin),
    }
    return VisitIndex(patient, visit, attributes, origin)
