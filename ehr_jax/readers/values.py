"""Turns columns of categorical text into ids, numbers and categories.

Each distinct value is handled once. `origin` names the file in messages.
"""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ehr_jax.errors import UserError
from ehr_jax.tabular.columns import Column, Rows

_SHORTENER = reprlib.Repr()
_SHORTENER.maxstring = 80
_SEXES = {"f": "F", "female": "F", "w": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}


def bad_value(column: Column, origin: str, value: object, problem: str) -> UserError:
    """The error for a bad value, which names its file and column."""
    return UserError(f"{origin}, column {column.name}: {_SHORTENER.repr(value)} {problem}")


def refuse(column: Column, origin: str, bad: Any, problem: str) -> None:
    """Raises for the first of the column's categories that the mask `bad` marks."""
    if np.any(bad := np.asarray(bad)):
        raise bad_value(column, origin, column.texts[np.argmax(bad)], problem)


def refuse_longer(column: Column, origin: str, limit: int) -> None:
    """Refuses a column that has a value of over `limit` characters."""
    too_long = pc.utf8_length(column.categories).to_numpy() > limit
    refuse(column, origin, too_long, f"is over the limit of {limit} characters.")


def require_filled(column: Column, origin: str) -> Column:
    """Returns the column, or refuses it if any value is missing."""
    if blanks := np.count_nonzero(column.missing):
        raise UserError(f"{origin}, column {column.name}: no value in {blanks:,} of its rows.")
    return column


def first_repeat(column: Column) -> str | None:
    """The first value that occurs for a second time, or None."""
    repeats = pd.Index(column.codes).duplicated()
    return column.at(repeats.argmax()) if repeats.any() else None


def groups(*columns: Column) -> tuple[np.ndarray, np.ndarray]:
    """Groups equal rows, and numbers the groups in order of appearance.

    Returns each row's group, and one row of each group.
    """
    keys, possible = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if (options := len(column.categories) + 1) > 1:
            if possible * options > np.iinfo(np.int64).max:
                keys, possible = _numbered(keys)
            keys, possible = keys * options + column.codes, possible * options
    which, count = _numbered(keys)
    example = np.empty(count, np.int64)
    example[which] = np.arange(len(which))
    return which, example


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, int]:
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def lowest(per_row: np.ndarray, which: np.ndarray, count: int) -> np.ndarray:
    """The least number or time in each of `count` groups, or NaN or NaT if it has none."""
    least = np.full(count, None, per_row.dtype)
    np.fmin.at(least, which, per_row)
    return least


def combinations(*columns: Column) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
    """The number of each row among the distinct rows, and those rows as tuples of text."""
    which, example = groups(*columns)
    distinct = [column[example].spread(np.array(column.texts, object), None) for column in columns]
    return which, list(zip(*distinct, strict=True))


def derive(
    fields: Sequence[str], describe: Callable[..., Sequence[str | None]], *columns: Column
) -> Rows:
    """Makes the columns named `fields` by calling `describe` once on each distinct row."""
    which, distinct = combinations(*columns)
    described = [describe(*row) for row in distinct]
    derived = {
        name: Column.of(name, [row[place] for row in described])
        for place, name in enumerate(fields)
    }
    return Rows(derived).select(which)


def ids(column: Column, origin: str) -> Column:
    """Cleans identifiers of the `.0` that floats add, and refuses any that were rounded."""
    if not pc.match_substring_regex(column.categories, "[.,+]").true_count:
        return column
    rounded = pc.match_substring_regex(column.categories, r"^-?\d([.,]\d+)?[eE]\+\d+$")
    refuse(column, origin, rounded, "is an id that was rounded. Export the column as text.")
    whole = pc.replace_substring_regex(column.categories, r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1")
    return column.relabel(whole)


def required_ids(column: Column, origin: str) -> Column:
    """Cleans identifiers as `ids` does, and refuses missing ones."""
    return require_filled(ids(column, origin), origin)


def numbers(
    column: Column, origin: str, low: float, high: float, *, whole: bool = True
) -> np.ndarray:
    """Parses numbers from `low` to `high` as floats, with NaN where they are missing."""
    if not len(column.categories):
        return np.full(len(column), np.nan)
    # A comma before three digits could mark thousands, and so is left to be refused.
    text = pc.replace_substring_regex(column.categories, r",(\d{1,2}|\d{4,})$", r".\1")
    values = pd.to_numeric(np.asarray(text), errors="coerce").astype(np.float64)
    good = (values >= low) & (values <= high) & ((values == np.floor(values)) | (not whole))
    kind = "whole number" if whole else "number"
    refuse(column, origin, ~good, f"is not a {kind} from {low} to {high}.")
    return column.spread(values, np.nan)


def choices(column: Column, origin: str, meanings: Mapping[str, str]) -> Column:
    """Replaces each value by its entry in `meanings`, whose keys are lower case, or refuses it."""
    meant = [meanings.get(value.lower()) for value in column.texts]
    allowed = ", ".join(dict.fromkeys(meanings.values()))
    refuse(column, origin, [meaning is None for meaning in meant], f"is not one of {allowed}.")
    return column.relabel(meant)


def sexes(column: Column) -> Column:
    """Reads sexes as `F` or `M`. Any other value becomes missing."""
    return column.recode(lambda value: _SEXES.get(value.lower().rstrip(".")))
