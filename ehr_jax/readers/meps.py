"""The Medical Expenditure Panel Survey: each year of each person is one visit."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ehr_jax import tabular
from ehr_jax.datasets.meps import FILES
from ehr_jax.readers import joins, values
from ehr_jax.readers.collector import Collector
from ehr_jax.readers.files import DatasetFiles, MissingData, TableFiles, named
from ehr_jax.readers.records import Records
from ehr_jax.readers.visits import MAX_AGE, VisitAttributes, VisitIndex
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.tabular.formats import SUFFIXES
from ehr_jax.tabular.stata import read_stata
from ehr_jax.terminology.drugs import DrugMapper

# How a file's name may go on after AHRQ's number, best first. Some zips hold `h220astata.dta`.
_STATA_ENDINGS = (".dta", "stata.dta", "dta.zip", ".dta.zip")
_ENDINGS = (*_STATA_ENDINGS, *SUFFIXES)
# A negative number says why a value is missing: -1 is "inapplicable", -15 "cannot be computed".
_RESERVED = re.compile(r"-\d+([.,]0+)?")
_SEXES = {"1": "M", "2": "F", "m": "M", "f": "F", "male": "M", "female": "F"}
# Until 2017 an id was unique only within its panel. Later ids begin with the panel's number.
_OLD_ID_LENGTH = 8
_MASKED_DRUG = "(masked)"


def find(folder: Path) -> DatasetFiles:
    """Finds the files of every year that has any, in the folder or below it."""
    paths = sorted(folder.rglob("h[0-9]*", case_sensitive=False), key=lambda p: (-len(p.parts), p))
    by_name = {path.name.lower(): path for path in paths if path.is_file()}
    tables: DatasetFiles = {}
    for year, files in FILES.items():
        for name in files:
            if copies := [by_name[name + end] for end in _ENDINGS if name + end in by_name]:
                tables[name] = TableFiles.at(copies[0])
        absent = [f"{name} ({of})" for of, name in files._asdict().items() if name not in tables]
        if 0 < len(absent) < len(files):
            raise MissingData(
                f"{folder} has only part of {year}: it lacks {' and '.join(absent)}. "
                "A year needs all three of its files."
            )
    if not tables:
        raise MissingData(
            f"{folder} has no MEPS file of {min(FILES)} to {max(FILES)}, such as h224dta.zip."
        )
    return tables


def read(tables: DatasetFiles, mapper: DrugMapper) -> Records:
    """Reads each person-year as a visit, with that year's conditions and prescription fills."""
    years = {year: files for year, files in FILES.items() if files.persons in tables}
    persons = {year: _read_persons(tables[files.persons], year) for year, files in years.items()}
    everyone = tabular.concat(persons.values())
    origin = ", ".join(tables[files.persons].origin for files in years.values())
    attributes: VisitAttributes = {
        "time": everyone["year"].spread(np.array(everyone["year"].texts, "datetime64[s]"), "NaT"),
        "age": values.numbers(everyone["age"], origin, 0, MAX_AGE),
        "sex": everyone["sex"],
    }
    visits = VisitIndex(everyone["patient_id"], everyone["visit_id"], attributes, origin)
    collector = Collector(visits, mapper)

    def locate(table: TableFiles, rows: Rows, year: int) -> np.ndarray:
        owners = joins.look_up(rows["DUPERSID"], persons[year], tables[years[year].persons].origin)
        return visits.locate(owners["visit_id"], owners["patient_id"], table.origin)

    for year, files in years.items():
        table = tables[files.conditions]
        rows = _read_file(table, ["ICD10CDX"])
        code = _without_reserved(rows["ICD10CDX"])
        reason = "conditions whose code is masked or unknown"
        numbers = visits.leave_out(locate(table, rows, year), code.missing, reason)
        system = Column.constant("system", "icd10", rows.size)
        collector.add_codes("diagnosis", numbers, code, system, table.origin)

        table = tables[files.fills]
        rows = _read_file(table, ["RXDRGNAM"], ["RXNDC"] if "ndc" in mapper.code_systems else [])
        name = _without_reserved(rows["RXDRGNAM"], _MASKED_DRUG)
        orders = Rows(name=name, ndc=_without_reserved(rows["RXNDC"]))
        collector.add_drugs(locate(table, rows, year), orders, table.origin)
    return collector.finish()


def _read_persons(table: TableFiles, year: int) -> Rows:
    """One year's persons, with the id that its other files use as the first column."""
    # The first two are ages at the year's end, which those who died or left do not have.
    age_columns = ["AGE53X", f"AGE{year % 100}X", "AGELAST"]
    rows = _read_file(table, ["SEX"], ["PANEL", *age_columns])
    ages = [_without_reserved(rows[name]) for name in age_columns]
    for age in ages:
        values.numbers(age, table.origin, 0, MAX_AGE)  # so that a bad one names its own column

    def describe(person: str, panel: str | None, *stated: str | None) -> list[str | None]:
        if len(person) <= _OLD_ID_LENGTH:
            if not (panel and panel.isdigit()):
                problem = "is unique only within its panel, and its row has no PANEL number."
                raise values.bad_value(rows["DUPERSID"], table.origin, person, problem)
            person = panel.zfill(2) + person.zfill(_OLD_ID_LENGTH)
        return [person, f"{person}-{year}", next(filter(None, stated), None)]

    panel, sex = (values.ids(rows[name], table.origin) for name in ("PANEL", "SEX"))
    return Rows(
        DUPERSID=rows["DUPERSID"],
        **values.derive(
            ["patient_id", "visit_id", "age"], describe, rows["DUPERSID"], panel, *ages
        ),
        sex=values.choices(_without_reserved(sex), table.origin, _SEXES),
        year=Column.constant("year", str(year), rows.size),
    )


def _read_file(table: TableFiles, required: list[str], optional: Collection[str] = ()) -> Rows:
    required = ["DUPERSID", *required]
    columns, path = named(*required, *optional), table.paths[0]
    if path.name.lower().endswith(_STATA_ENDINGS):
        rows = read_stata(path, columns, required)
    else:
        rows = table.read(columns, required)
    person = rows["DUPERSID"] = values.required_ids(rows["DUPERSID"], table.origin)
    malformed = [not text.isdigit() for text in person.texts]
    values.refuse(person, table.origin, malformed, "is not a MEPS id, which has only digits.")
    return rows


def _without_reserved(column: Column, replacement: str | None = None) -> Column:
    return column.recode(lambda text: replacement if _RESERVED.fullmatch(text) else text)
