"""Turns Arrow columns of any type into clean categorical text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ehr_jax.errors import UserError
from ehr_jax.tabular.columns import Column, Rows, filled

MAX_FIELD_LENGTH = 10_000
_SWALLOWED_ROW = r"[\r\n][^,;\t|]*[,;\t|]"
_SPREADSHEET_ERRORS = ("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!")
_BLANKS = pa.array(["", "na", "n/a", "nan", "null", "\\n", "<na>", *_SPREADSHEET_ERRORS])
_NO_TEXT = pa.scalar(None, pa.string())


def as_text(table: pa.Table, origin: str, is_delimited: bool) -> Rows:
    """Converts each column to stripped text, and drops the empty rows.

    With `is_delimited`, it refuses a value in which a stray quotation mark has joined rows.
    """
    rows = Rows(
        {name: _text_column(name, table[name], origin, is_delimited) for name in table.column_names}
    )
    empty = np.logical_and.reduce([column.missing for column in rows.values()])
    return rows.select(~empty) if empty.any() else rows


def _text_column(name: str, column: pa.ChunkedArray, origin: str, is_delimited: bool) -> Column:
    """Cleans each distinct value once, however many rows hold it."""
    where = f"{origin}, column {name}"
    if pa.types.is_nested(column.type):
        raise UserError(f"{where} holds lists or records. Give each value a row of its own.")
    distinct, rows = _encode(column)
    text = _spelled(distinct)
    too_long = pc.greater(pc.utf8_length(text), pa.scalar(MAX_FIELD_LENGTH, pa.int32()))
    _refuse(text, too_long, where, f"is over the limit of {MAX_FIELD_LENGTH:,} characters")
    if pc.ascii_is_decimal(text).false_count:  # Ids, the most varied columns, are clean.
        text = _cleaned(text, where, is_delimited)
    return Column.of(name, text).take(filled(rows))


def _cleaned(text: pa.Array, where: str, is_delimited: bool) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))
    if is_delimited:
        several_rows = pc.match_substring_regex(text, _SWALLOWED_ROW)
        _refuse(text, several_rows, where, "spans rows. Look for an unclosed quotation mark")
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _BLANKS), _NO_TEXT, text)


def _encode(column: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """The values that occur, and which of them each row holds."""
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    if not pa.types.is_dictionary(column.type):
        encoded = pc.dictionary_encode(column).combine_chunks()
        return encoded.dictionary, encoded.indices
    # A filtered categorical keeps categories that no row has, and these must not be judged.
    stored = column.cast(pa.dictionary(pa.int32(), column.type.value_type)).combine_chunks()
    used = pc.dictionary_encode(stored.indices)
    return stored.dictionary.take(used.dictionary), used.indices


def _refuse(text: pa.Array, marks: pa.Array, where: str, problem: str) -> None:
    if marks.true_count:
        start = text.filter(marks)[0].as_py()[:40]
        raise UserError(f"{where}: the value that starts {start!r} {problem}.")


def _spelled(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    # One blank makes pandas store a column of ids as floats, which Arrow would spell 1.2e+10.
    exact_below = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), exact_below))
    integers = pc.if_else(whole, values, None).cast(pa.int64())
    return pc.coalesce(integers.cast(pa.string()), values.cast(pa.string()))
