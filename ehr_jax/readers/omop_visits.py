"""OMOP's visits, and the visit that each row of its other tables belongs to."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ehr_jax.readers import joins, timeline, times, values
from ehr_jax.readers.files import DatasetFiles, TableFiles, named
from ehr_jax.readers.visits import VisitIndex, plausible_ages
from ehr_jax.tabular.columns import Column, Rows

IDS = ("visit_occurrence_id", "person_id")
_GENDERS = {"8507": "M", "8532": "F"}


def read_rows(table: TableFiles, required: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """Reads a whole table, and gives its ids one spelling."""
    rows = table.read(named(*required, *optional), required)
    ids = {name: values.ids(rows[name], table.origin) for name in rows if name.endswith("_id")}
    return Rows(rows | ids)


class OmopVisits:
    """The `visit_occurrence` table, with what `person` and `death` add to it."""

    def __init__(self, tables: DatasetFiles) -> None:
        table = tables["visit_occurrence"]
        optional = ["visit_start_datetime", "visit_end_date"]
        self._rows = read_rows(table, [*IDS, "visit_start_date"], optional)
        visit, patient = (values.require_filled(self._rows[name], table.origin) for name in IDS)
        self._start = _moment(self._rows, "visit_start", table.origin)
        attributes = {"time": self._start, **self._personal_attributes(tables["person"])}
        if death := tables.get("death"):
            deaths = read_rows(death, ["person_id", "death_date"], ["death_datetime"])
            died = times.end_of_day_if_untimed(_moment(deaths, "death", death.origin))
            attributes["death"] = joins.earliest_of_patients(patient, deaths["person_id"], died)
        self.visits = VisitIndex(patient, visit, attributes, table.origin)

    def locate(self, rows: Rows, date: Column, origin: str) -> np.ndarray:
        """The number of each row's visit. A row that names no visit is placed by its date."""
        visit, patient = (values.ids(rows[name], origin) for name in IDS)
        if (unlinked := visit.missing).any():
            beside = [date, self._rows["visit_start_date"]]
            owners = patient[unlinked].with_categories(self._rows["person_id"].categories)
            day = _day(times.parse(date[unlinked].without_unused(), origin, beside))
            events = pd.DataFrame({"subject_id": owners.to_pandas(), "time": day})
            found = timeline.in_progress(events, self._days)
            found_ids = Column.from_pandas(self._days["visit_id"]).take(found)
            places = np.where(unlinked, len(visit) + unlinked.cumsum() - 1, np.arange(len(visit)))
            visit = Column.join([visit, found_ids])[places]
        return self.visits.locate(visit, patient, origin)

    @functools.cached_property
    def _days(self) -> pd.DataFrame:
        """Each visit's first and last day, in an order that the file's does not affect."""
        visit, first = self._rows["visit_occurrence_id"], _day(self._start)
        beside = [self._rows["visit_start_date"]]
        last = times.parse(self._rows["visit_end_date"], self.visits.origin, beside)
        days = Rows(visit_id=visit, subject_id=self._rows["person_id"]).to_pandas()
        order = np.lexsort((visit.without_unused(sort=True).codes, self._start))
        return days.assign(time=first, end=np.fmax(first, last)).take(order)

    def _personal_attributes(self, person: TableFiles) -> dict[str, np.ndarray | Column]:
        required = ["person_id", "gender_concept_id", "year_of_birth"]
        people = read_rows(person, required, ["birth_datetime"])
        people = joins.of_listed_patients(self._rows["person_id"], people, person.origin)
        born = times.parse(
            people["birth_datetime"], person.origin, [self._rows["visit_start_date"]]
        )
        birth_year = values.numbers(people["year_of_birth"], person.origin, 1000, 9999)
        whole_years = pd.DatetimeIndex(self._start).year.to_numpy(np.float64) - birth_year
        age = np.where(np.isnat(born), whole_years, times.years_between(born, self._start))
        return {"age": plausible_ages(age), "sex": people["gender_concept_id"].recode(_GENDERS.get)}


def _moment(rows: Rows, prefix: str, origin: str) -> np.ndarray:
    """The CDM requires a date, and may add a time beside it."""
    date, datetime = rows[f"{prefix}_date"], rows[f"{prefix}_datetime"]
    precise = times.parse(datetime, origin, [date])
    return np.where(np.isnat(precise), times.parse(date, origin, [datetime]), precise)


def _day(moments: np.ndarray) -> np.ndarray:
    return moments.astype("datetime64[D]").astype(moments.dtype)
