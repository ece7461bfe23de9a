"""Keeps the text in a CSV file from being evaluated when a spreadsheet opens it."""

import pyarrow as pa
import pyarrow.compute as pc


def escape_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The strings, with an apostrophe before each that a spreadsheet would take for a formula.

    Negative numbers, such as some of OMOP's ids, are harmless and stay as they are.
    """
    escaped = pc.replace_substring_regex(cells, r"^([\s\pZ]*[=+\-@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, r"^-\d+(\.\d+)?$"), cells, escaped)
