"""Reads and writes a file that is already an event table, with one code in each row."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ehr_jax import tabular
from ehr_jax.errors import UserError
from ehr_jax.readers import code_checks, codes, values
from ehr_jax.readers.collector import MAX_RANK, Collector, Order
from ehr_jax.readers.files import DatasetFiles, MissingData, TableFiles, tables_in
from ehr_jax.readers.records import KINDS, Coverage, Records
from ehr_jax.readers.table_visits import find_visits
from ehr_jax.readers.visits import LEFT_OUT, VisitIndex
from ehr_jax.storage.files import atomic_file
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.tabular.formats import parquet_metadata
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.drugs import DrugMapper

_COLUMNS = {
    "patient_id": ("patient_id", "subject_id", "person_id", "patient"),
    "visit_id": ("visit_id", "hadm_id", "encounter_id", "admission_id", "visit"),
    "time": ("time", "date", "datetime", "admittime", "visit_date", "admission_date"),
    "kind": ("kind",),
    "code": ("code",),
    "system": ("system", "code_system", "icd_version"),
    "route": ("route",),
    "rank": ("rank", "seq_num"),
    "count": ("count",),
    "age": ("age",),
    "sex": ("sex", "gender"),
    "year": ("year",),
    "split": ("split",),
}
_REQUIRED = ("patient_id", "visit_id", "kind", "code")
_KINDS = {
    **{kind: kind for kind in KINDS},
    **dict.fromkeys(["diagnoses", "condition", "dx"], "diagnosis"),
    "procedures": "procedure",
    **dict.fromkeys(["medications", "drug", "prescription", "rx"], "medication"),
}
_DRUG_FIELDS = ("name", "ndc", "rxcui", "atc")
_MAX_COUNT = 1_000_000
_COVERAGE_KEY = b"ehr_jax.coverage"


def find(path: Path) -> DatasetFiles:
    """Finds the file of events, which is `path` or the only table in that folder."""
    if path.is_file():
        return {"events": TableFiles.at(path)}
    files = tables_in(path)
    if not files:
        raise MissingData(f"{path} has no CSV, TSV, Parquet or Excel file.")
    if len(files) > 1:
        names = ", ".join(file.name for file in files[:5])
        raise UserError(f"{path} has several tables ({names}). Give --data_dir one of them.")
    return {"events": TableFiles.at(files[0])}


def read(tables: DatasetFiles, mapper: DrugMapper) -> Records:
    """Reads a file of events. One that `write` made keeps its first source's coverage."""
    table = tables["events"]
    rows = table.read(_COLUMNS, _REQUIRED)
    if coverage := _stored_coverage(table.paths[0], rows.size):
        return Records(_collect(rows, mapper, table.origin).events, coverage)
    return _collect(_checked(rows, table.origin), mapper, table.origin)


def from_dataframe(frame: pd.DataFrame, mapper: DrugMapper) -> Records:
    """Reads events that are in memory, by the same rules as a file."""
    origin = "The DataFrame"
    rows = tabular.read_frame(frame, _COLUMNS, _REQUIRED, origin)
    return _collect(_checked(rows, origin), mapper, origin)


def write(records: Records, path: Path) -> None:
    """Writes a private Parquet file from which `read` gives the same records."""
    table = pa.Table.from_pandas(records.events, preserve_index=False)
    stored = {"events": len(table), "coverage": dataclasses.asdict(records.coverage)}
    metadata = table.schema.metadata | {_COVERAGE_KEY: json.dumps(stored)}
    with atomic_file(path) as partial:
        table = table.replace_schema_metadata(metadata)
        pyarrow.parquet.write_table(table, partial, write_page_checksum=True)


def _stored_coverage(path: Path, events: int) -> Coverage | None:
    """The first source's coverage, unless rows were added or removed since."""
    text = parquet_metadata(path).get(_COVERAGE_KEY)
    if text is None:
        return None
    try:
        stored = json.loads(text)
        return Coverage(**stored["coverage"]) if stored["events"] == events else None
    except ValueError, TypeError, KeyError:
        raise UserError(f"{path} was damaged, or prepared by another version.") from None


def _checked(rows: Rows, origin: str) -> Rows:
    """The rows, once their codes show no sign of a spreadsheet or a wrong version."""
    kinds = values.choices(rows["kind"], origin, _KINDS)
    for kind in ("diagnosis", "procedure"):
        chosen = kinds.holds(kind)
        code, system = rows["code"][chosen], rows["system"][chosen]
        code_checks.refuse_wrong_versions(code, system, kind, origin)
        code_checks.refuse_lost_zeros(code, system, kind, origin)
    return rows


def _collect(rows: Rows, mapper: DrugMapper, origin: str) -> Records:
    for name in ("patient_id", "visit_id"):
        rows[name] = values.required_ids(rows[name], origin)
    visits = find_visits(rows, origin)
    collector = Collector(visits, mapper)
    rows["kind"] = values.choices(rows["kind"], origin, _KINDS)
    values.require_filled(rows["kind"][~rows["code"].missing], origin)
    for start in range(0, rows.size, tabular.CHUNK_ROWS):
        _add_events(
            collector, visits, rows.select(slice(start, start + tabular.CHUNK_ROWS)), origin
        )
    return collector.finish()


def _add_events(collector: Collector, visits: VisitIndex, rows: Rows, origin: str) -> None:
    numbers = visits.locate(rows["visit_id"], rows["patient_id"], origin)
    if (blank := rows["code"].missing).any():
        # A visit's only rows may be blank, to say that it took place. It is counted as a visit.
        numbers = np.where(blank & ~np.isin(numbers, numbers[~blank]), LEFT_OUT, numbers)
        numbers = visits.leave_out(numbers, blank, "rows without a code")
    ranks = values.numbers(rows["rank"], origin, 0, MAX_RANK)
    counts = np.nan_to_num(values.numbers(rows["count"], origin, 1, _MAX_COUNT), nan=1)
    for kind in KINDS:
        chosen = rows["kind"].holds(kind)
        if not chosen.any():
            continue
        code, system = rows["code"][chosen], rows["system"][chosen]
        if kind == "medication":
            orders = _orders(code, system, origin)
            orders["route"] = rows["route"][chosen]
            collector.add_drugs(numbers[chosen], orders, origin, counts[chosen])
        else:
            collector.add_codes(
                kind, numbers[chosen], code, system, origin, ranks[chosen], counts[chosen]
            )


def _orders(code: Column, system: Column, origin: str) -> Rows:
    """Puts each drug's code in the field of an order that its system calls for."""

    def order(text: str | None, stated: str | None) -> Order:
        field = stated or _drug_system(text or "")
        if field is None or field in codes.ICD_SYSTEMS:
            problem = "is a drug, and needs a system such as name, atc, ndc or rxcui."
            raise values.bad_value(code, origin, text, problem)
        return Order(**{field: text}) if field in _DRUG_FIELDS else Order(code=text, system=field)

    return values.derive(Order._fields, order, code, system.recode(codes.system_name))


def _drug_system(text: str) -> str | None:
    if codes.NDC.fullmatch(text):
        return "ndc"
    if re.fullmatch(r"[\d.]+", text):  # an RxCUI, a local code, or an NDC without its zeros
        return None
    return "atc" if is_atc(text.upper()) else "name"
