"""Private folders and atomic writes, on a disk or in a bucket: we store patient-level data."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import platformdirs
lazy import fsspec
lazy from etils import epath

from ehr_jax.errors import UserError, first_line

_PARTIAL = ".partial-"
_BUCKET = "gs://"


def locate(folder: str | os.PathLike) -> Path:
    """A folder on a disk, or under `gs://` in a bucket that we can reach."""
    text = os.fspath(folder)
    if not re.match(r"[a-z][a-z0-9]+:/", text):
        return Path(text).expanduser()
    if not re.match(rf"{_BUCKET}[^/]+/[^/]", text):
        raise UserError(
            f"A workdir is a folder or gs://BUCKET/FOLDER, given as text, not {text!r}."
        )
    # By default gcsfs keeps a listing for ever, and so misses what other processes write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    bucket = epath.Path(_BUCKET + text.split("/")[2])
    try:
        found = bucket.exists()
    except ImportError as error:
        raise UserError(f"{_BUCKET} needs gcsfs, which the `gcs` extra installs.") from error
    except Exception as error:  # Google's libraries share no type of error.
        raise UserError(f"Cannot reach {bucket} ({first_line(error)}).") from error
    if not found:
        raise UserError(f"The bucket {bucket} does not exist, or you may not read it.")
    return cast(Path, epath.Path(text))  # It has the methods of `Path` that a workdir needs.


def in_bucket(path: Path) -> bool:
    """Whether the path is in Cloud Storage."""
    return os.fspath(path).startswith(_BUCKET)


def private_folder(path: Path) -> Path:
    """Creates the folder if needed, readable by its owner alone. A bucket has its own policy."""
    if not in_bucket(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.chmod(0o700)
    return path


def cache_dir() -> Path:
    """The user's private cache. `EHR_JAX_CACHE` names another folder to keep it in."""
    parent = os.environ.get("EHR_JAX_CACHE") or platformdirs.user_cache_dir()
    return private_folder(Path(parent) / "ehr-jax")


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a private local file that replaces `path` only once it is whole."""
    folder = cache_dir() if in_bucket(path) else path.parent
    folder.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=folder, prefix=_PARTIAL, suffix=f"-{path.name}")
    os.close(handle)
    partial = Path(name)
    try:
        with naming_failures(path):
            yield partial
            if in_bucket(path):
                path.write_bytes(partial.read_bytes())  # An object appears when its upload ends.
            else:
                partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Deletes what killed writers of `path` left. The caller must hold the folder's lock."""
    for partial in path.parent.glob(f"{_PARTIAL}*-{path.name}"):
        partial.unlink()


@contextlib.contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Adds the path to an `OSError` that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.filename or not error.errno:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a private file, whole or not at all."""
    with atomic_file(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    """Writes a private JSON file, whole or not at all."""
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def sha256(path: str) -> str:
    """The hash of a local file's content."""
    return hashlib.sha256(Path(path).expanduser().read_bytes()).hexdigest()
