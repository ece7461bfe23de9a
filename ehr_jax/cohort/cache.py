"""Keeps each prepared cohort, so that a second run need not read the raw files."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import zipfile
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ehr_jax import readers, terminology
from ehr_jax.cohort.build import Cohort, build_cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.filters import Stage
from ehr_jax.cohort.visits import PER_VISIT, Visits, code_matrix
from ehr_jax.readers.records import Coverage, Source
from ehr_jax.storage.files import atomic_file, cache_dir, private_folder, remove_partial_files

_VISIT_ARRAYS = ("patient_ids", "lengths", *PER_VISIT)
_COHORT_ARRAYS = ("split", "eligible", "true_diagnoses")
# A damaged archive fails in any of these ways; zip's checksums catch damaged content.
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)


def load_cohort(source: Source, config: CohortConfig) -> Cohort:
    """The cohort, rebuilt if the files, the settings, the terminology or this package changed."""
    files = [path.resolve() for path in readers.source_files(source)]
    code = sorted(Path(str(resources.files("ehr_jax"))).rglob("*.py"))
    version = _hash(
        [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)],
        [path.read_bytes() for path in code],
        terminology.fingerprint(),
    )
    # The name leaves out the version, so a rebuild replaces the stale entry.
    name = _hash(source.dataset, files, config)
    with contextlib.ExitStack() as held:
        entry = None
        with _optional():
            path = private_folder(cache_dir() / "cohorts") / f"{name}.npz"
            held.enter_context(FileLock(path.with_suffix(".lock")))
            entry = path
            with contextlib.suppress(*_UNREADABLE):
                return _read(entry, version, config)
        cohort = build_cohort(readers.read(source), config)
        if entry:
            with _optional():
                _write(entry, version, cohort)
        return cohort


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    """The cache only saves time, so a full or read-only one must not stop a run."""
    try:
        yield
    except OSError as error:
        logging.getLogger(__name__).warning(
            "The cohort is not cached: %s. EHR_JAX_CACHE can name another folder.", error
        )


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _write(entry: Path, version: str, cohort: Cohort) -> None:
    facts = {
        "outside_vocabulary": cohort.outside_vocabulary,
        "kept_apart": cohort.kept_apart,
        "funnel": cohort.funnel,
        "coverage": dataclasses.asdict(cohort.coverage),
    }
    arrays: dict[str, Any] = {"version": version, "facts": json.dumps(facts)}
    arrays |= {name: getattr(cohort, name) for name in _COHORT_ARRAYS}
    arrays |= _flattened(cohort.visits, "visits") | _flattened(cohort.record, "record")
    remove_partial_files(entry)
    with atomic_file(entry) as partial:
        np.savez(partial, **arrays)


def _read(entry: Path, version: str, config: CohortConfig) -> Cohort:
    with entry.open("rb") as file, np.load(file) as arrays:
        if arrays["version"] != version:
            raise KeyError(version)
        facts = json.loads(arrays["facts"].item())
        return Cohort(
            config=config,
            visits=_unflattened(arrays, "visits"),
            record=_unflattened(arrays, "record"),
            **{name: arrays[name] for name in _COHORT_ARRAYS},
            outside_vocabulary=facts["outside_vocabulary"],
            kept_apart={kind: tuple(codes) for kind, codes in facts["kept_apart"].items()},
            funnel=tuple(Stage(*stage) for stage in facts["funnel"]),
            coverage=Coverage(**facts["coverage"]),
        )


def _flattened(visits: Visits, prefix: str) -> dict[str, Any]:
    layout = {kind: [visits.vocabularies[kind], [*own]] for kind, own in visits.channels.items()}
    arrays = {name: getattr(visits, name) for name in _VISIT_ARRAYS} | {"kinds": json.dumps(layout)}
    for kind, matrix in visits.codes.items():
        own = {"columns": matrix.indices, "sizes": visits.sizes(kind), **visits.channels[kind]}
        arrays |= {f"{kind}.{name}": array for name, array in own.items()}
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _unflattened(arrays: Mapping[str, np.ndarray], prefix: str) -> Visits:
    def read(*names: str) -> np.ndarray:
        return arrays[".".join([prefix, *names])]

    codes, channels, vocabularies = {}, {}, {}
    for kind, (vocabulary, names) in json.loads(read("kinds").item()).items():
        codes[kind] = code_matrix(read(kind, "columns"), read(kind, "sizes"), len(vocabulary))
        channels[kind] = {name: read(kind, name) for name in names}
        vocabularies[kind] = tuple(vocabulary)
    columns = {name: read(name) for name in _VISIT_ARRAYS}
    return Visits(**columns, codes=codes, channels=channels, vocabularies=vocabularies)
