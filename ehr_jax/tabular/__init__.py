"""The one place that opens tables: CSV, TSV, gzipped text, Excel, Parquet and Stata.

Every value comes back as stripped text, because type inference is what loses the leading zeros
of codes. `columns` maps each returned column name to its accepted header spellings, best first.
"""

import contextlib
from collections.abc import Collection, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ehr_jax.tabular import formats, text
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.tabular.header import Columns

CHUNK_ROWS = 1_000_000


def read_table(path: Path, columns: Columns, required: Collection[str]) -> pd.DataFrame:
    """Reads a small table's columns as strings. Optional columns that it lacks are absent."""
    return concat(stream_table(path, columns, required)).to_pandas().astype("str")


def stream_table(
    path: Path, columns: Columns, required: Collection[str], *, bare_tabs: bool = False
) -> Iterator[Rows]:
    """A table in one or more chunks of about `CHUNK_ROWS` rows.

    With `bare_tabs`, quotation marks in a tab-separated file are text, unless its header has any.
    """
    chunks = _chunks(path, columns, required, bare_tabs)
    # Arrow releases the interpreter, so the next chunk is read while the caller works on this one.
    with contextlib.closing(chunks), ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk


def _chunks(
    path: Path, columns: Columns, required: Collection[str], bare_tabs: bool
) -> Generator[Rows]:
    is_delimited = formats.is_delimited(path)
    with formats.explaining_failures(path):
        pending: list[pa.Table] = []
        rows = 0
        for block in formats.blocks(path, columns, required, bare_tabs):
            if rows >= CHUNK_ROWS:
                yield text.as_text(pa.concat_tables(pending), str(path), is_delimited)
                pending, rows = [], 0
            pending.append(block)
            rows += len(block)
        yield text.as_text(pa.concat_tables(pending), str(path), is_delimited)
    del pending
    pa.default_memory_pool().release_unused()  # or Arrow keeps hundreds of megabytes


def read_frame(
    frame: pd.DataFrame, columns: Columns, required: Collection[str], origin: str
) -> Rows:
    """Converts a DataFrame as `stream_table` converts a file. Messages call it `origin`."""
    with formats.explaining_failures(origin):
        return text.as_text(formats.frame_block(frame, columns, required, origin), origin, False)


def concat(chunks: Iterable[Rows]) -> Rows:
    """Concatenates chunks, keeping the columns that all of them have."""
    parts = list(chunks)
    if len(parts) == 1:
        return parts[0]
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return Rows({name: Column.join([part[name] for part in parts]) for name in names})
