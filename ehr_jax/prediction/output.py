"""Writes predictions and explanations: each file whole or not at all, and for its owner alone."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ehr_jax.errors import UserError
from ehr_jax.storage.files import atomic_file, private_folder
from ehr_jax.tabular.spreadsheets import escape_formulas
lazy from ehr_jax.prediction.explanation import Explanation

SUFFIXES = (".csv", ".parquet", ".json")


def check_suffix(path: Path) -> None:
    """Refuses a path whose format we cannot write."""
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"The output must end in {', '.join(SUFFIXES)}, unlike {path}.")


def write_tables(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Writes the tables as one file, in the format of its suffix."""
    check_suffix(path)
    with atomic_file(path) as partial:
        if path.suffix.lower() == ".json":
            _write_json(partial, frames)
            return
        tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
        writer_type = pyarrow.parquet.ParquetWriter
        if path.suffix.lower() == ".csv":
            tables, writer_type = (_as_text(table) for table in tables), pyarrow.csv.CSVWriter
        first = next(tables)
        with writer_type(partial, first.schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)


def write_explanations(
    explanations: Sequence[Explanation], predictions: Path | None, workdir: Path
) -> Path:
    """Each patient's page and all causes, beside the file of predictions if there is one."""
    if predictions:
        folder, suffix = predictions.with_name(f"{predictions.stem}-explained"), predictions.suffix
    else:
        folder, suffix = workdir / "explained", ".csv"
    private_folder(folder)
    for explanation in explanations:
        with atomic_file(folder / _page_name(explanation.patient_id)) as partial:
            partial.write_text(explanation.html, encoding="utf-8")
    causes = pd.concat(explanation.causes for explanation in explanations)
    write_tables(folder / f"causes{suffix}", [causes])
    return folder


def _write_json(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, frame in enumerate(frames):
            rows = frame.to_json(orient="records", date_format="iso", double_precision=15)
            file.write("," * bool(number) + rows[1:-1])
        file.write("]\n")


def _as_text(table: pa.Table) -> pa.Table:
    """The table with its text columns escaped for spreadsheets."""
    for place, field in enumerate(table.schema):
        if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
            table = table.set_column(place, field, escape_formulas(table[place]))
    return table


def _page_name(patient_id: str) -> str:
    """An id is no safe file name, and two ids may differ only in case or punctuation."""
    digest = hashlib.sha256(patient_id.encode()).hexdigest()[:8]
    return f"patient-{re.sub(r'[^A-Za-z0-9]+', '_', patient_id)[:40]}-{digest}.html"
