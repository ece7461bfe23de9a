"""Joins tables by id."""

import numpy as np

from ehr_jax.errors import UserError
from ehr_jax.readers import values
from ehr_jax.tabular.columns import Column, Rows


def look_up(ids: Column, table: Rows, origin: str) -> Rows:
    """A left join: the row of `table` for each of `ids`, with missing values if it has none.

    The first column of `table` holds its ids.
    """
    table = table.select(values.groups(*table.values())[1])
    keys = values.required_ids(next(iter(table.values())), origin)
    if twice := values.first_repeat(keys):
        raise values.bad_value(keys, origin, twice, "is listed twice, in different ways.")
    rows = ids.with_categories(keys.categories.take(keys.codes)).codes
    return Rows({name: column.take(rows) for name, column in table.items()})


def of_listed_patients(patient_ids: Column, patients: Rows, origin: str) -> Rows:
    """Joins the patients' table as `look_up` does, but refuses a patient whom it lacks."""
    matched = look_up(patient_ids, patients, origin)
    if len(absent := patient_ids[next(iter(matched.values())).missing]):
        raise UserError(
            f"{origin} lacks patient {absent.at(0)!r}, who has a visit. "
            "It may be cut short, or from another release."
        )
    return matched


def earliest_of_patients(patient_ids: Column, owners: Column, times: np.ndarray) -> np.ndarray:
    """The earliest time of each patient in `patient_ids`, or NaT for a patient with none.

    `owners` holds the patient of each of the `times`.
    """
    owners = owners.with_categories(patient_ids.categories)
    known = ~owners.missing
    earliest = values.lowest(times[known], owners.codes[known], len(owners.categories))
    return patient_ids.spread(earliest, "NaT")
