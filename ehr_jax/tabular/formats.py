"""Reads each file format as a series of Arrow tables, called blocks, of the wanted columns."""

import contextlib
import csv
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import python_calamine

from ehr_jax.errors import UserError
from ehr_jax.tabular import header
from ehr_jax.tabular.header import Columns

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet", *_WORKBOOKS)
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 21


def blocks(
    path: Path, columns: Columns, required: Collection[str], bare_tabs: bool
) -> Iterator[pa.Table]:
    """Yields a file's wanted columns in one or more blocks. The first may be empty."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if is_delimited(path):
        return _text_blocks(path, columns, required, bare_tabs)
    if path.suffix.lower() in _WORKBOOKS:
        return _workbook_blocks(path, columns, required)
    return _parquet_blocks(path, columns, required)


def is_delimited(path: Path) -> bool:
    """Whether the file is read as CSV or TSV, as any is that is not Parquet or a workbook."""
    return path.suffix.lower() not in (".parquet", *_WORKBOOKS)


@contextlib.contextmanager
def explaining_failures(path: Path | str) -> Iterator[None]:
    """Turns the libraries' errors into messages that name the file."""
    try:
        yield
    except (
        pa.ArrowException,
        OSError,
        UnicodeError,
        csv.Error,
        python_calamine.CalamineError,
    ) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        if "straddling" in str(error):
            raise UserError(
                f"{path} has a row of over {_BLOCK_BYTES >> 20} MB. "
                "Look for an unclosed quotation mark."
            ) from error
        raise UserError(
            f"{path} cannot be read; it may be damaged or cut short: {str(error)[:300]}"
        ) from error


def parquet_metadata(path: Path) -> dict[bytes, bytes]:
    """A Parquet file's key-value metadata. Other formats have none."""
    if path.suffix.lower() != ".parquet":
        return {}
    with explaining_failures(path):
        return pyarrow.parquet.read_schema(path).metadata or {}


def frame_block(
    frame: pd.DataFrame, columns: Columns, required: Collection[str], origin: str
) -> pa.Table:
    """Converts a DataFrame's wanted columns to one block."""
    _, positions = header.find([[*map(str, frame.columns.tolist())]], columns, required, origin)
    block, series = {}, [column for _, column in frame.items()]
    for name, position in positions.items():
        column = series[position].array
        try:
            block[name] = pa.array(column, from_pandas=True)
        except pa.ArrowException, OverflowError:  # mixed types, such as 4019 beside "V5861"
            block[name] = pa.array(column.astype("str"))
    return pa.table(block)


def _parquet_blocks(path: Path, columns: Columns, required: Collection[str]) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
        names = file.schema_arrow.names
        _, positions = header.find([names], columns, required, str(path))
        wanted = [names[position] for position in positions.values()]
        yield file.schema_arrow.empty_table().select(wanted).rename_columns(list(positions))
        for batch in file.iter_batches(batch_size=1 << 19, columns=wanted):
            if batch.num_columns < len(set(wanted)):
                raise pa.ArrowInvalid("a column that its schema lists is absent")
            yield pa.table(batch).select(wanted).rename_columns(list(positions))


def _workbook_blocks(path: Path, columns: Columns, required: Collection[str]) -> Iterator[pa.Table]:
    tables, errors = {}, []
    with python_calamine.CalamineWorkbook.from_path(path) as workbook:
        for sheet in workbook.sheet_names:
            rows = [
                [_cell_text(cell) for cell in row]
                for row in workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python()
            ]
            try:
                start, positions = header.find(
                    rows[: header.SEARCHED_ROWS], columns, required, f"{path}, sheet {sheet!r},"
                )
            except UserError as error:
                errors.append(error)
                continue
            tables[sheet] = {
                name: pa.array([row[position] for row in rows[start + 1 :]], pa.string())
                for name, position in positions.items()
            }
    if not tables:
        raise errors[0] if errors else UserError(f"{path} has no sheet.")
    if len(tables) > 1:
        raise UserError(f"{path} has such a table on the sheets {', '.join(tables)}. Keep one.")
    yield pa.table(*tables.values())


def _cell_text(cell: object) -> str:
    # Excel keeps 15 digits. A longer number stays in exponent form, which no id may have.
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def _text_blocks(
    path: Path, columns: Columns, required: Collection[str], bare_tabs: bool
) -> Iterator[pa.Table]:
    with pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    lines = head.splitlines(keepends=True)
    if len(head) == _HEAD_BYTES and len(lines) > 1:
        lines.pop()  # it may stop within a character
    candidates = list(itertools.product(range(len(lines))[: header.SEARCHED_ROWS], _SEPARATORS))
    rows = [
        next(csv.reader([lines[line].decode("utf-8-sig")], delimiter=separator), [])
        for line, separator in candidates
    ]
    best, positions = header.find(rows, columns, required, str(path))
    line, separator = candidates[best]
    yield pa.table({name: pa.array([], pa.string()) for name in positions})
    if line + 1 == len(lines) and len(head) < _HEAD_BYTES:
        return

    names = [str(position) for position in range(len(rows[best]))]
    wanted = [names[position] for position in positions.values()]
    quoted = not (bare_tabs and separator == "\t" and b'"' not in lines[line])
    with pa.input_stream(path) as stream:
        stream.read(sum(map(len, lines[:line])))
        last_field = ""
        for batch in _open_csv(stream, separator, quoted, names, {*wanted, names[-1]}):
            if len(batch):
                last_field = batch[names[-1]][-1].as_py()
            yield pa.table(batch).select(wanted).rename_columns(list(positions))
    # Arrow lets a quote that opens in the last column swallow the rest of the file.
    if "\n" in last_field and last_field.count(separator) >= len(names) - 1:
        raise UserError(f"{path} has an unclosed quotation mark before {last_field[:40]!r}.")


def _open_csv(
    stream: pa.NativeFile, separator: str, quoted: bool, names: list[str], wanted: Collection[str]
) -> pyarrow.csv.CSVStreamingReader:
    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    return pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if quoted else False,
            newlines_in_values=True,
            invalid_row_handler=skip_if_blank,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=list(wanted), column_types=dict.fromkeys(wanted, pa.string())
        ),
    )
