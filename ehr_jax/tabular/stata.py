"""Reads Stata files, plain or zipped, with their stored values in place of value labels."""

import contextlib
import io
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from ehr_jax import tabular
from ehr_jax.errors import UserError, first_line
from ehr_jax.tabular import header
from ehr_jax.tabular.columns import Rows
from ehr_jax.tabular.header import Columns

# pandas reports a damaged file with whichever error its parser meets first.
_DAMAGE = (
    OSError, ValueError, LookupError, ArithmeticError, MemoryError, EOFError, RuntimeError,
    StopIteration, TypeError, struct.error, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_stata(path: Path, columns: Columns, required: Collection[str]) -> Rows:
    """Reads the wanted columns as text. Optional columns that the file lacks are absent."""
    with _opened(path, str(path)) as reader:
        names = list(reader.variable_labels())
        _, positions = header.find([names], columns, required, str(path))
        frame = reader.read(columns=[names[position] for position in positions.values()])
    return tabular.read_frame(frame, columns, required, str(path))


def check_stata(path: Path, origin: str) -> None:
    """Refuses a file that is not Stata's, or a zip that is not whole. Messages call it `origin`."""
    with _opened(path, origin) as reader:
        reader.variable_labels()


@contextlib.contextmanager
def _opened(path: Path, origin: str) -> Iterator[pd.io.stata.StataReader]:
    try:
        source = _unzipped(path, origin) if path.suffix.lower() == ".zip" else path
        with pd.read_stata(
            source, convert_categoricals=False, convert_dates=False, iterator=True
        ) as reader:
            yield reader
    except _DAMAGE as error:
        raise UserError(
            f"{origin} cannot be read as Stata data; it may be damaged or cut short: "
            f"{first_line(error)}."
        ) from error


def _unzipped(path: Path, origin: str) -> io.BytesIO:
    """The archive's one Stata file. Reading all of it verifies the archive's checksum."""
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.namelist()
            if PurePosixPath(member).match("[!.]*.dta", case_sensitive=False)
        ]
        if len(members) != 1:
            raise UserError(f"{origin} should hold one Stata file (.dta), not {len(members)}.")
        return io.BytesIO(archive.read(members[0]))
