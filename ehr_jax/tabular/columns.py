"""Columns of categorical text, as readers work on them.

pandas spends about 0.1 ms on each operation, which over a reader's hundreds is far more than a
model needs for one patient. These spend microseconds, and become a DataFrame once, at the end.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = -1
type Texts = pa.StringArray | Sequence[str | None]
type Selection = np.ndarray | slice
_NO_CATEGORIES = pa.array([], pa.string())
_PANDAS_TEXT = pd.StringDtype("pyarrow", np.nan)  # `str`, whose name is slow to look up
_MISSING_CODE = pa.scalar(MISSING, pa.int32())


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """A column of text, stored as a categorical.

    Attributes:
        name: What messages call it.
        codes: Each row's position in `categories`, or `MISSING`.
        categories: The distinct values.
    """

    name: str
    codes: np.ndarray
    categories: pa.StringArray

    @classmethod
    def of(cls, name: str, texts: Texts) -> Column:
        """A column of these texts. Its categories come in order of appearance."""
        encoded = _as_arrow(texts).dictionary_encode()
        codes = filled(encoded.indices).astype(_code_type(encoded.dictionary))
        return cls(name, codes, encoded.dictionary)

    @classmethod
    def constant(cls, name: str, text: str, rows: int) -> Column:
        """A column with the same text in every row."""
        return cls(name, np.zeros(rows, np.int8), _as_arrow([text]))

    @classmethod
    def from_pandas(cls, series: pd.Series) -> Column:
        """Converts a categorical Series of strings."""
        column = series.array
        categories = pa.array(column.categories.array, pa.string())
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        return cls(str(series.name), column.codes, categories)

    @classmethod
    def join(cls, parts: Sequence[Column]) -> Column:
        """Concatenates columns, whose categories may differ."""
        joined = cls.of(parts[0].name, pa.concat_arrays([part.categories for part in parts]))
        places = np.split(joined.codes, np.cumsum([len(part.categories) for part in parts[:-1]]))
        codes = [part.spread(own, MISSING) for part, own in zip(parts, places, strict=True)]
        return joined._with_codes(np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Selection) -> Column:
        return self._with_codes(self.codes[rows])

    def take(self, rows: np.ndarray) -> Column:
        """Selects rows by position. The position `MISSING` gives a missing value."""
        return self._with_codes(_look_up(self.codes, rows, MISSING))

    def at(self, row: int | np.integer) -> str | None:
        """The text in one row, or None if it is missing."""
        return None if self.codes[row] == MISSING else self.categories[self.codes[row]].as_py()

    @property
    def missing(self) -> np.ndarray:
        """Which rows have no value."""
        return self.codes == MISSING

    @property
    def texts(self) -> list[str]:
        """The categories, as a list of strings."""
        return self.categories.to_numpy(zero_copy_only=False).tolist()

    def holds(self, text: str) -> np.ndarray:
        """Which rows have this value."""
        texts = self.texts
        return self.codes == texts.index(text) if text in texts else np.zeros(len(self), bool)

    def spread(self, per_category: Any, missing: Any) -> np.ndarray:
        """Expands a value for each category into one for each row. Missing rows get `missing`."""
        return _look_up(np.asarray(per_category), self.codes, missing)

    def relabel(self, texts: Texts) -> Column:
        """Renames the categories, merging any that become equal and dropping any now missing."""
        renamed = Column.of(self.name, texts)
        if len(renamed.categories) == len(renamed):
            return renamed._with_codes(self.codes)
        return renamed.take(self.codes)

    def recode(self, rename: Callable[[str], str | None]) -> Column:
        """Applies a function to each distinct value. A result of None is a missing value."""
        return self.relabel([rename(text) for text in self.texts])

    def rename(self, name: str) -> Column:
        """The same column under another name."""
        return Column(name, self.codes, self.categories)

    def overwrite(self, rows: np.ndarray, text: str | None) -> Column:
        """A copy that has `text` in the rows that a mask marks."""
        extended = Column.of(self.name, pa.concat_arrays([self.categories, _as_arrow([text])]))
        return extended._with_codes(np.where(rows, extended.codes[-1], self.codes))

    def with_categories(self, categories: Texts) -> Column:
        """The same values, coded by their places in `categories`, and missing if they have none."""
        # A chunk has few of a source's ids, so the hash table is built of those.
        categories = _as_arrow(categories)
        places = np.full(len(self.categories) + 1, MISSING, _code_type(categories))
        places[filled(pc.index_in(categories, self.categories))] = np.arange(len(categories))
        return Column(self.name, self.spread(places[:-1], MISSING), categories)

    def without_unused(self, *, sort: bool = False) -> Column:
        """Drops the categories that no row has, and with `sort` puts the rest in order."""
        is_used = np.zeros(len(self.categories) + 1, bool)
        is_used[self.codes] = True
        kept = np.flatnonzero(is_used[:-1])
        if sort:
            kept = kept[pc.array_sort_indices(self.categories.take(kept)).to_numpy()]
        categories = self.categories.take(kept)
        places = np.empty(len(self.categories), _code_type(categories))
        places[kept] = np.arange(len(kept))
        return Column(self.name, self.spread(places, MISSING), categories)

    def to_pandas(self) -> pd.Categorical:
        """Converts the column to a pandas categorical."""
        dtype = pd.CategoricalDtype(pandas_text(self.categories))
        return pd.Categorical.from_codes(self.codes, dtype=dtype, validate=False)

    def _with_codes(self, codes: np.ndarray) -> Column:
        return Column(self.name, codes, self.categories)


class Rows(dict[str, Column]):
    """A table's columns by name. One that it lacks reads as missing in every row."""

    def __missing__(self, name: str) -> Column:
        return Column(name, np.full(self.size, MISSING, np.int8), _NO_CATEGORIES)

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(next(iter(self.values())))

    def select(self, rows: Selection) -> Rows:
        """Selects rows of every column by a mask, positions or a slice."""
        return Rows({name: column[rows] for name, column in self.items()})

    def to_pandas(self) -> pd.DataFrame:
        """Converts the table to a DataFrame of categoricals."""
        return pd.DataFrame({name: column.to_pandas() for name, column in self.items()})


def filled(places: pa.Int32Array) -> np.ndarray:
    """Converts Arrow's dictionary indices to a column's codes, with `MISSING` for null."""
    return (places.fill_null(_MISSING_CODE) if places.null_count else places).to_numpy()


def pandas_text(texts: pa.StringArray) -> pd.Index:
    """Wraps Arrow strings as a pandas index, without copying them."""
    return pd.Index(pd.arrays.ArrowStringArray(texts, dtype=_PANDAS_TEXT), copy=False)


def _as_arrow(texts: Texts) -> pa.StringArray:
    return texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())


def _code_type(categories: pa.StringArray) -> np.dtype:
    return np.min_scalar_type(MISSING - len(categories))


def _look_up(values: np.ndarray, places: np.ndarray, missing: Any) -> np.ndarray:
    return np.concatenate([values, np.array([missing], values.dtype)])[places]
