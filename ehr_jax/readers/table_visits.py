"""Finds the visits in an event table, which repeats a visit's attributes on each of its rows."""

import functools
from typing import Any

import numpy as np

from ehr_jax.errors import UserError
from ehr_jax.readers import times, values
from ehr_jax.readers.records import SPLITS
from ehr_jax.readers.visits import MAX_AGE, SEXES, VisitIndex
from ehr_jax.tabular.columns import MISSING, Column, Rows

_SPLITS = {
    **{split: split for split in SPLITS},
    "training": "train",
    **dict.fromkeys(["val", "valid", "dev", "tuning"], "validation"),
    "held_out": "test",
}
_UNDATED = np.datetime64("1970-01-01", "s")


def find_visits(rows: Rows, origin: str) -> VisitIndex:
    """The table's visits. Each takes the earliest time, and lowest age and year, of its rows."""
    described = ("patient_id", "visit_id", "time", "age", "sex", "year", "split")
    rows = _without_runs(Rows({name: rows[name] for name in described if name in rows}))
    which, example = values.groups(rows["patient_id"], rows["visit_id"])
    patients, ids = rows["patient_id"][example], rows["visit_id"][example]
    lowest = functools.partial(values.lowest, which=which, count=len(example))
    attributes: dict[str, Any] = {"time": lowest(times.parse(rows["time"], origin))}
    if "age" in rows:
        attributes["age"] = lowest(values.numbers(rows["age"], origin, 0, MAX_AGE, whole=False))
    if "year" in rows:
        attributes["year"] = lowest(values.numbers(rows["year"], origin, 1000, 9999))
    if "sex" in rows:
        sexes = values.sexes(rows["sex"]).with_categories(SEXES)
        places = lowest(np.where(sexes.missing, np.nan, sexes.codes))
        attributes["sex"] = Column.of("sex", SEXES).take(
            np.nan_to_num(places, nan=MISSING).astype(int)
        )

    undated = np.isnat(attributes["time"])
    unordered = undated & (np.bincount(patients.codes)[patients.codes] > 1)
    if unordered.any():
        visit = unordered.argmax()
        raise UserError(
            f"{origin}, column time: patient {patients.at(visit)!r} has several visits, and visit "
            f"{ids.at(visit)!r} has no time. Visits are ordered by time, never by id."
        )
    attributes["time"][undated] = _UNDATED
    if not rows["split"].missing.all():
        attributes["split"] = _splits(rows, origin)[patients.codes]
    return VisitIndex(patients, ids, attributes, origin)


def _without_runs(rows: Rows) -> Rows:
    """Drops each row that repeats the one before it, which is most of them, in linear time."""
    changed = np.arange(rows.size) == 0
    for column in rows.values():
        changed[1:] |= column.codes[1:] != column.codes[:-1]
    return rows.select(np.flatnonzero(changed))


def _splits(rows: Rows, origin: str) -> Column:
    """The split of each of the patients' categories."""
    patients, split = rows["patient_id"], values.choices(rows["split"], origin, _SPLITS)
    stated = ~split.missing
    is_in = np.zeros((len(patients.categories), len(split.categories)), bool)
    is_in[patients.codes[stated], split.codes[stated]] = True
    parts = is_in.sum(axis=1)
    if (parts != 1).any():
        patient = (parts != 1).argmax()
        raise UserError(
            f"{origin}, column split: patient {patients.texts[patient]!r} is in {parts[patient]} "
            "splits. Each patient must be in exactly one."
        )
    return Column("split", is_in.argmax(axis=1), split.categories)
