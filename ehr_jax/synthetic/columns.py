"""Arrow columns, and their text in MIMIC's dialect of CSV."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PROVIDERS = 2000


def lookup(values: Iterable[str], index: np.ndarray) -> pa.Array:
    """`values[index]` as a dictionary array, which holds each text once."""
    return pa.DictionaryArray.from_arrays(index, pa.array(list(values), pa.string()))


def draw_text(rng: np.random.Generator, shares: Mapping[str, float], count: int) -> pa.Array:
    """Draws `count` texts at random, in proportion to their shares."""
    weights = np.array(list(shares.values()))
    return lookup(shares, rng.choice(len(shares), count, p=weights / weights.sum()))


def providers(number: np.ndarray) -> pa.Array:
    """An id in the style of MIMIC's providers for each number."""
    names = (f"P{index * 7919 % 16**5:05X}" for index in range(_PROVIDERS))
    return lookup(names, number % _PROVIDERS)


def csv_rows(table: pa.RecordBatch) -> pa.Buffer:
    """The rows as CSV. Arrow's own writer quotes all text, which MIMIC does not."""
    fields = [_csv_field(column) for column in table.columns]
    rows = pc.binary_join_element_wise(*fields, ",", null_handling="replace")
    lines = pc.binary_join_element_wise(rows, "\n", "")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def _csv_field(column: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(column.type):
        return column.cast(pa.string())
    quoted = pc.replace_substring_regex(column.dictionary, "^(.*,.*)$", r'"\1"')
    return quoted.take(column.indices)
