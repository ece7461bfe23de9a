"""MEDS 0.4, or one flat file of its events, with the codes of the MIMIC-IV converter."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ehr_jax import tabular
from ehr_jax.readers import joins, meds_stays, times, values
from ehr_jax.readers.collector import Collector
from ehr_jax.readers.files import DatasetFiles, MissingData, TableFiles, named, parquet_parts
from ehr_jax.readers.records import KINDS, Records
from ehr_jax.readers.visits import VisitIndex, plausible_ages
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.terminology.drugs import DrugMapper

_SUBJECT = {"subject_id": ("subject_id", "patient_id")}  # the second is MEDS 0.3.0's name
_COLUMNS = {**_SUBJECT, **named("time", "code", "route"), "hadm_id": ("hadm_id", "visit_id")}
# The codes that we use, by what they tell. Later converters add the ICD edition and the NDC.
_ROLES = {
    "diagnosis": re.compile(r"DIAGNOSIS//ICD//(?P<system>9|10)(CM)?//(?P<value>.+)"),
    "procedure": re.compile(r"PROCEDURE//ICD//(?P<system>9|10)(CM|PCS)?//(?P<value>.+)"),
    "medication": re.compile(r"MEDICATION//START//(UNK|(?P<value>.+?))(//(UNK|(?P<ndc>\d+)))?"),
    "admission": re.compile(r"HOSPITAL_ADMISSION(//.*)?"),
    "discharge": re.compile(r"HOSPITAL_DISCHARGE(//.*)?"),
    "birth": re.compile(r"MEDS_BIRTH(//.*)?"),
    "death": re.compile(r"MEDS_DEATH(//.*)?"),
    "sex": re.compile(r"GENDER//(?P<value>.+)"),
}
_PARTS = ("system", "value", "ndc")
_SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}


def find(path: Path) -> DatasetFiles:
    """Finds the events, and the subjects' splits if there are any."""
    if path.is_file():
        return {"data": TableFiles.at(path)}
    root = path.parent if path.name == "data" and (path.parent / "metadata").is_dir() else path
    data = root / "data" if (root / "data").is_dir() else root
    if not parquet_parts(data):
        raise MissingData(f"{data} has no Parquet file.")
    tables = {"data": TableFiles.at(data)}
    for name in ("patient_splits", "subject_splits"):
        if (splits := root / "metadata" / f"{name}.parquet").is_file():
            tables["splits"] = TableFiles.at(splits)
    return tables


def read(tables: DatasetFiles, mapper: DrugMapper) -> Records:
    """Reads each hospital admission as a visit."""
    origin = tables["data"].origin
    rows, other_rows = _read_events(tables["data"])
    time = times.parse(rows["time"], origin)
    timeline = Rows({name: rows[name] for name in ("subject_id", "hadm_id", "role")}).to_pandas()
    timeline["time"] = time
    stays = meds_stays.find_stays(timeline, origin)
    visits = _visits(stays, rows, time, tables)
    visits.skipped["events of other kinds, such as lab results"] += other_rows
    collector = Collector(visits, mapper)
    for kind in KINDS:
        chosen = rows["role"].holds(kind)
        events = rows.select(chosen)
        visit_ids = Column.from_pandas(meds_stays.visit_ids(timeline[chosen], stays))
        numbers = visits.locate(visit_ids, events["subject_id"], origin)
        if kind == "medication":
            orders = Rows(name=events["value"], ndc=events["ndc"], route=events["route"])
            collector.add_drugs(numbers, orders, origin)
        else:
            code = events["value"].rename("code")
            collector.add_codes(kind, numbers, code, events["system"], origin)
    return collector.finish()


def _read_events(data: TableFiles) -> tuple[Rows, int]:
    """The events that have a role, and the number of the others, which are most of them."""
    kept, other_rows = [], 0
    for rows in data.stream(_COLUMNS, ["subject_id", "time", "code"]):
        meaning = values.derive(["role", *_PARTS], _meaning, rows["code"])
        for name in ("subject_id", "hadm_id", "route", "time"):
            meaning[name] = rows[name]
        used = meaning.select(~meaning["role"].missing)
        other_rows += rows.size - used.size
        kept.append(Rows({name: column.without_unused() for name, column in used.items()}))
    rows = tabular.concat(kept)
    rows["subject_id"] = values.required_ids(rows["subject_id"], data.origin)
    rows["hadm_id"] = values.ids(rows["hadm_id"], data.origin)
    return rows, other_rows


def _meaning(code: str | None) -> list[str | None]:
    """The code's role, and then its `_PARTS`."""
    for role, pattern in _ROLES.items():
        if match := pattern.fullmatch(code or ""):
            parts = match.groupdict()
            return [role, *((parts.get(name) or "").strip() or None for name in _PARTS)]
    return [None] * (1 + len(_PARTS))


def _visits(stays: pd.DataFrame, rows: Rows, time: np.ndarray, tables: DatasetFiles) -> VisitIndex:
    origin, subject = tables["data"].origin, rows["subject_id"]
    patient, visit = (Column.from_pandas(stays[name]) for name in ("subject_id", "visit_id"))
    start = stays["time"].to_numpy()
    attributes: dict[str, np.ndarray | Column] = {"time": start}
    births, deaths, sexes = (rows["role"].holds(role) for role in ("birth", "death", "sex"))
    if births.any():
        born = joins.earliest_of_patients(patient, subject[births], time[births])
        attributes["age"] = plausible_ages(times.years_between(born, start))
    if sexes.any():
        people = Rows(subject_id=subject, value=rows["value"]).select(sexes)
        attributes["sex"] = values.sexes(joins.look_up(patient, people, origin)["value"])
    died = times.end_of_day_if_untimed(time[deaths])
    attributes["death"] = joins.earliest_of_patients(patient, subject[deaths], died)
    if "splits" not in tables:
        return VisitIndex(patient, visit, attributes, origin)

    columns = _SUBJECT | named("split")
    splits = tables["splits"].read(columns, columns)
    splits = joins.look_up(patient, splits, tables["splits"].origin)
    attributes["split"] = splits["split"].recode(_SPLITS.get)
    visits = VisitIndex(patient, visit, attributes, origin)
    unassigned = visits.attributes["split"].missing
    visits.exclude(unassigned, "visits of subjects in none of train, tuning and held_out")
    return visits
