"""The OMOP Common Data Model, 5.3 and 5.4, as files in a folder or a zip archive."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ehr_jax.readers import codes, values
from ehr_jax.readers.collector import Collector, Order
from ehr_jax.readers.files import (
    DatasetFiles,
    MissingData,
    TableFiles,
    find_tables,
    named,
    unpacked,
)
from ehr_jax.readers.omop_concepts import CHARTED, CodedRow, OmopVocabulary
from ehr_jax.readers.omop_visits import IDS, OmopVisits, read_rows
from ehr_jax.readers.records import Records
from ehr_jax.readers.visits import LEFT_OUT
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.terminology.drugs import DrugMapper


class _Layout(NamedTuple):
    """What a table of events calls its columns."""

    value: str
    source: str
    standard: str
    date: str


def _layout(prefix: str, date: str) -> _Layout:
    ends = ("source_value", "source_concept_id", "concept_id")
    return _Layout._make([*(f"{prefix}_{end}" for end in ends), date])


_EVENT_TABLES = {
    "condition_occurrence": ("diagnosis", _layout("condition", "condition_start_date")),
    "procedure_occurrence": ("procedure", _layout("procedure", "procedure_date")),
    "drug_exposure": ("medication", _layout("drug", "drug_exposure_start_date")),
}
# OMOP files a code by its meaning, so some ICD codes, such as most Z and V codes, lie in these.
_OTHER_TABLES = {
    "observation": _layout("observation", "observation_date"),
    "measurement": _layout("measurement", "measurement_date"),
    "device_exposure": _layout("device", "device_exposure_start_date"),
}
# OHDSI's MIMIC conversion ships the concepts that it adds as a second table.
_CONCEPT_TABLES = ("concept", "2b_concept")
_REQUIRED = ("person", "visit_occurrence", *_EVENT_TABLES)
_OPTIONAL = ("death", *_OTHER_TABLES, *_CONCEPT_TABLES)
_ARCHIVE = "archive"
_ROUTE = ("route_source_value", "route_concept_id")


def find(path: Path) -> DatasetFiles:
    """Finds the CDM's tables, or else the one zip archive that may hold them."""
    try:
        return find_tables(path, _REQUIRED, _OPTIONAL)
    except MissingData:
        archives = [file for file in (path, *path.glob("*")) if file.suffix.lower() == ".zip"]
        if len(archives) != 1:
            raise
        return {_ARCHIVE: TableFiles.at(archives[0])}


def read(tables: DatasetFiles, mapper: DrugMapper) -> Records:
    """Reads each visit occurrence as a visit, with its conditions, procedures and drugs."""
    if _ARCHIVE in tables:
        with unpacked(tables[_ARCHIVE].paths[0], [*_REQUIRED, *_OPTIONAL]) as folder:
            return read(find_tables(folder, _REQUIRED, _OPTIONAL), mapper)
    stays = OmopVisits(tables)
    collector = Collector(stays.visits, mapper)
    events = {
        name: read_rows(tables[name], [*IDS, layout.standard], [*layout, *_ROUTE])
        for name, (_, layout) in _EVENT_TABLES.items()
    }
    used = {
        concept_id
        for rows in events.values()
        for name, column in rows.items()
        if name.endswith("concept_id")
        for concept_id in column.texts
    }
    vocabulary = OmopVocabulary([tables[name] for name in _CONCEPT_TABLES if name in tables], used)
    for name, rows in events.items():
        (kind, layout), origin = _EVENT_TABLES[name], tables[name].origin
        numbers = stays.locate(rows, rows[layout.date], origin)
        columns = [rows[layout.value], rows[layout.source], rows[layout.standard]]
        if kind == "medication":
            routes = [rows[column] for column in _ROUTE]
            orders = values.derive(Order._fields, vocabulary.order, *columns, *routes)
            collector.add_drugs(numbers, orders, origin)
            is_icd, coded = vocabulary.icd_codes(rows[layout.source])
            numbers = numbers[is_icd]
        else:
            coded = values.derive(
                CodedRow._fields, functools.partial(vocabulary.coded, kind), *columns
            )
            charted = coded["kind"].holds(CHARTED)
            reason = "rows of bedside charting, which has no codes"
            numbers = stays.visits.leave_out(numbers, charted, reason)
        _add_codes(collector, numbers, coded, layout.value, origin)
    for name, layout in _OTHER_TABLES.items():
        if name in tables:
            _add_icd_codes(collector, stays, vocabulary, tables[name], layout)
    return collector.finish()


def _add_icd_codes(
    collector: Collector,
    stays: OmopVisits,
    vocabulary: OmopVocabulary,
    table: TableFiles,
    layout: _Layout,
) -> None:
    """Streams a table that may dwarf the others, for the few rows that were ICD codes."""
    skipped = stays.visits.skipped
    if not vocabulary.has_icd:
        skipped["tables such as observation, as no concept table lists ICD codes"] += 1
        return
    for rows in table.stream(named(*IDS, layout.source, layout.date), IDS):
        is_icd, coded = vocabulary.icd_codes(values.ids(rows[layout.source], table.origin))
        skipped["observations, measurements and devices that are no ICD codes"] += (
            rows.size - coded.size
        )
        rows = rows.select(is_icd)
        numbers = stays.locate(rows, rows[layout.date], table.origin)
        _add_codes(collector, numbers, coded, layout.source, table.origin)


def _add_codes(
    collector: Collector, numbers: np.ndarray, coded: Rows, column: str, origin: str
) -> None:
    for kind in ("diagnosis", "procedure"):
        chosen = coded["kind"].holds(kind) & (numbers != LEFT_OUT)
        code = coded["code"][chosen].rename(column)
        system = _settle_versions(numbers[chosen], coded["system"][chosen])
        if (unsettled := system.missing & ~code.missing).any():
            problem = (
                "could be ICD-9 or ICD-10, and neither its visit's other codes nor a concept "
                "table settle it. Put the vocabulary's CONCEPT table beside the others."
            )
            raise values.bad_value(code, origin, code[unsettled].at(0), problem)
        collector.add_codes(kind, numbers[chosen], code, system, origin)


def _settle_versions(numbers: np.ndarray, system: Column) -> Column:
    """A visit is billed in one ICD version, so its plain codes tell that of its E and V codes."""
    uses = {name: np.isin(numbers, numbers[system.holds(name)]) for name in codes.ICD_SYSTEMS}
    undecided = system.missing & (uses["icd9"] != uses["icd10"])
    for name, in_use in uses.items():
        system = system.overwrite(undecided & in_use, name)
    return system
