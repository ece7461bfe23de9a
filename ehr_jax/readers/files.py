"""Finds a dataset's tables in a folder, whatever their case, format and nesting."""

import contextlib
import dataclasses
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from ehr_jax import tabular
from ehr_jax.errors import UserError
from ehr_jax.tabular.columns import Rows
from ehr_jax.tabular.formats import SUFFIXES
from ehr_jax.tabular.header import Columns

# Deep enough for wget's physionet.org/files/mimiciv/3.1/hosp.
_MAX_DEPTH = 6


class MissingData(UserError):
    """A dataset, or a table of it, is not where it was looked for."""


@dataclasses.dataclass(frozen=True)
class TableFiles:
    """The file, or the Parquet parts, that hold one table.

    Attributes:
        origin: What messages call the table.
        paths: Its files.
    """

    origin: str
    paths: tuple[Path, ...]

    @classmethod
    def at(cls, path: Path) -> TableFiles:
        """The table in a file, or in a folder of Parquet parts."""
        return cls(str(path), tuple(parquet_parts(path)) if path.is_dir() else (path,))

    def stream(
        self, columns: Columns, required: Collection[str], *, bare_tabs: bool = False
    ) -> Iterator[Rows]:
        """Yields the table in chunks, as `tabular.stream_table` does for one file."""
        for path in self.paths:
            yield from tabular.stream_table(path, columns, required, bare_tabs=bare_tabs)

    def read(self, columns: Columns, required: Collection[str]) -> Rows:
        """Reads the whole table."""
        return tabular.concat(self.stream(columns, required))


# A dataset's tables, by name.
type DatasetFiles = dict[str, TableFiles]


def named(*names: str) -> dict[str, tuple[str, ...]]:
    """Asks for columns under the names that they have in the file."""
    return {name: (name,) for name in names}


def parquet_parts(folder: Path) -> list[Path]:
    """Lists the Parquet files in a folder and below it, except hidden ones."""
    parts = (path for path in folder.rglob("*.parquet") if path.is_file())
    return sorted(path for path in parts if not _is_hidden(path.relative_to(folder)))


def table_name(file_name: str) -> str | None:
    """The table in a file: `admissions` for `ADMISSIONS.csv.gz`. None if it is no table."""
    lowered = file_name.lower()
    return next((lowered.removesuffix(end) for end in SUFFIXES if lowered.endswith(end)), None)


def tables_in(folder: Path) -> list[Path]:
    """Lists the files directly in a folder whose format we can read."""
    return [path for path in _entries(folder) if path.is_file() and table_name(path.name)]


def find_tables(
    folder: Path, required: Collection[str], optional: Collection[str] = ()
) -> DatasetFiles:
    """Finds the named tables in the folder or below it, or raises `MissingData`."""
    found: DatasetFiles = {}
    level = [folder]
    for _ in range(_MAX_DEPTH):
        is_last_level = bool(found)  # a dataset's tables lie together
        entries = [path for parent in level for path in _entries(parent)]
        for name in [*required, *optional]:
            if name not in found and (matches := [path for path in entries if _holds(path, name)]):
                found[name] = TableFiles.at(_choose(matches))
        if is_last_level:
            break
        level = [path for path in entries if path.is_dir()]
    if absent := [name for name in required if name not in found]:
        raise MissingData(f"{folder} has no table {', '.join(absent)}.")
    return found


@contextlib.contextmanager
def unpacked(path: Path, tables: Collection[str]) -> Iterator[Path]:
    """Unpacks the named tables of a zip archive into a private, temporary folder.

    Errors that are raised meanwhile name the archive in place of that folder.
    """
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    parts = PurePosixPath(member.lower()).parts
                    if any((table_name(part) or part) in tables for part in parts):
                        archive.extract(member, folder)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
            raise UserError(f"{path} cannot be unpacked: {error}") from error
        try:
            yield Path(folder)
        except UserError as error:
            raise UserError(str(error).replace(folder, str(path))) from None


def _entries(folder: Path) -> list[Path]:
    entries = sorted(folder.glob("*"))
    return [path for path in entries if not _is_hidden(path.relative_to(folder))]


def _is_hidden(path: Path) -> bool:
    """Tools leave logs, locks and resource forks under such names."""
    return any(part.startswith((".", "_", "~$")) for part in path.parts)


def _holds(path: Path, name: str) -> bool:
    if name not in (path.name.lower(), table_name(path.name)):
        return False
    return bool(parquet_parts(path)) if path.is_dir() else table_name(path.name) == name


def _choose(matches: list[Path]) -> Path:
    """Of copies in one folder, the one whose format comes first in `SUFFIXES`."""
    if others := [path for path in matches if path.parent != matches[0].parent]:
        raise UserError(f"Found both {matches[0]} and {others[0]}. Give --data_dir one dataset.")
    return min(matches, key=lambda path: [not path.name.lower().endswith(end) for end in SUFFIXES])
