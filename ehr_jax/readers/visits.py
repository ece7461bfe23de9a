"""A source's visits: checked, numbered, and matched to the rows that refer to them."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ehr_jax.errors import UserError
from ehr_jax.readers import values
from ehr_jax.readers.records import SPLITS
from ehr_jax.tabular.columns import MISSING, Column

MAX_VISITS_PER_PATIENT = 5000
MAX_ID_LENGTH = 255  # a cohort stores every id at the width of the longest
MAX_AGE = 130
LEFT_OUT = MISSING
# MIMIC-III hides an age over 89 as 300 at the first stay. MIMIC-IV gives those patients 91.
_HIDING_AGES, _HIDDEN_AGE = (299, 320), 91
SEXES = ("F", "M")
# How each attribute becomes a column of the event table, in that table's order.
_EVENT_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "time": lambda times: times.astype("datetime64[s]"),
    "age": lambda years: years.astype(np.float32),
    "sex": lambda column: column.with_categories(SEXES).to_pandas(),
    "year": lambda years: pd.array(years, "Int16"),
    "split": lambda column: column.with_categories(SPLITS).to_pandas(),
}

type VisitAttributes = Mapping[str, np.ndarray | Column]


class VisitIndex:
    """A source's visits, numbered in order of id so that the order of rows never matters.

    Attributes:
        origin: What messages call the table of visits.
        patients: Each visit's patient.
        ids: Each visit's id.
        attributes: What else is known of each visit, such as its time.
        excluded: Which visits are left out.
        skipped: The rows and visits left out so far, by reason.
    """

    def __init__(
        self, patients: Column, ids: Column, attributes: VisitAttributes, origin: str
    ) -> None:
        """Checks and numbers the visits.

        `attributes` has `time`, and any of the numbers `age` and `year` and the texts `sex` and
        `split`. If it has a time of `death`, visits that start then or later are left out.
        """
        if not len(ids):
            raise UserError(f"{origin} has no visits.")
        self.origin = origin
        patients, ids = patients.without_unused(sort=True), ids.without_unused(sort=True)
        for column in patients, ids:
            values.refuse_longer(column, origin, MAX_ID_LENGTH)
        rows = self._one_row_each(patients, ids, attributes)
        self.patients, self.ids = patients[rows], ids[rows]
        self.attributes: dict[str, Any] = {name: each[rows] for name, each in attributes.items()}
        self.skipped: Counter[str] = Counter()
        self.excluded = np.zeros(len(rows), bool)
        self.exclude(np.isnat(self.attributes["time"]), "visits without a start time")
        if "death" in attributes:
            after_death = self.attributes["time"] >= self.attributes["death"]
            self.exclude(after_death, "visits that start after the patient's death")

    def __len__(self) -> int:
        return len(self.ids)

    def exclude(self, visits: np.ndarray, reason: str) -> None:
        """Leaves out the visits that a mask marks."""
        self.skipped[reason] += int((visits & ~self.excluded).sum())
        self.excluded |= visits

    def leave_out(self, numbers: np.ndarray, rows: np.ndarray, reason: str) -> np.ndarray:
        """Sets the visit number of the rows that a mask marks to `LEFT_OUT`, and counts them."""
        self.skipped[reason] += int((rows & (numbers != LEFT_OUT)).sum())
        return np.where(rows, LEFT_OUT, numbers)

    def locate(self, visit_ids: Column, patient_ids: Column, origin: str) -> np.ndarray:
        """The number of each row's visit, or `LEFT_OUT`."""
        visit_ids, patient_ids = values.ids(visit_ids, origin), values.ids(patient_ids, origin)
        numbers = visit_ids.with_categories(self.ids.categories).codes.astype(np.int32)
        known = numbers != LEFT_OUT
        owners = self.patients[numbers]
        strangers = owners.codes != patient_ids.with_categories(owners.categories).codes
        strangers &= known & ~patient_ids.missing
        if strangers.any():
            row = strangers.argmax()
            raise _shared_visit(origin, visit_ids.at(row), owners.at(row), patient_ids.at(row))
        self.skipped["rows that belong to no listed visit"] += int((~known).sum())
        return self.leave_out(numbers, self.excluded[numbers], "rows of visits that are left out")

    def check_lengths(self) -> None:
        """Refuses a patient with more visits than the limit."""
        lengths = np.bincount(self.patients.codes[~self.excluded], minlength=1)
        if lengths.max() > MAX_VISITS_PER_PATIENT:
            patient = self.patients.texts[lengths.argmax()]
            raise UserError(
                f"{self.origin}: patient {patient!r} has {lengths.max():,} visits, over "
                f"the limit of {MAX_VISITS_PER_PATIENT:,}. Is that id a placeholder?"
            )

    def event_columns(self, numbers: np.ndarray) -> dict[str, Any]:
        """The event table's columns that describe a visit, for events of these visits."""
        columns: dict[str, Any] = {
            name: ids.overwrite(self.excluded, None).without_unused()[numbers].to_pandas()
            for name, ids in (("patient_id", self.patients), ("visit_id", self.ids))
        }
        for name, convert in _EVENT_COLUMNS.items():
            if name in self.attributes:
                columns[name] = convert(self.attributes[name])[numbers]
        return columns

    def to_frame(self, numbers: np.ndarray, *attributes: str) -> pd.DataFrame:
        """The ids and `time` of these visits, and those of `attributes` that the source has."""
        columns: dict[str, Any] = {
            "patient_id": self.patients[numbers].without_unused().to_pandas(),
            "visit_id": self.ids[numbers].without_unused().to_pandas(),
        }
        for name in ("time", *attributes):
            if name in self.attributes:
                columns[name] = _EVENT_COLUMNS[name](self.attributes[name][numbers])
        return pd.DataFrame(columns)

    def _one_row_each(
        self, patients: Column, ids: Column, attributes: VisitAttributes
    ) -> np.ndarray:
        """The row of each visit, in the order of the ids."""
        rows = np.arange(len(ids))
        if len(ids) > len(ids.categories):
            described = [
                getattr(each, "codes", each) for each in (patients, ids, *attributes.values())
            ]
            rows = rows[~pd.DataFrame(dict(enumerate(described))).duplicated()]
            if visit := values.first_repeat(ids[rows]):
                owners = [*dict.fromkeys(map(patients.at, np.flatnonzero(ids.holds(visit))))]
                if len(owners) > 1:
                    raise _shared_visit(self.origin, visit, owners[0], owners[1])
                raise UserError(f"{self.origin} lists visit {visit!r} twice, in different ways.")
        return rows[ids.codes[rows].argsort()]


def plausible_ages(years: np.ndarray) -> np.ndarray:
    """The ages, with MIMIC-III's code for "over 89" read as 91, and impossible ones missing."""
    hidden = (years >= _HIDING_AGES[0]) & (years <= _HIDING_AGES[1])
    possible = (years >= -1) & (years <= MAX_AGE)  # a stay may begin just before its birth
    return np.select([hidden, possible], [_HIDDEN_AGE, np.maximum(years, 0)], np.nan)


def _shared_visit(origin: str, visit: object, first: object, second: object) -> UserError:
    return UserError(
        f"{origin}: visit {visit!r} is under two patients, {first!r} and {second!r}. "
        "A visit id must be unique across all patients."
    )
