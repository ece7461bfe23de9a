"""Keeps each prepared cohort, so that a second run need not read the raw files."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from scipy import sparse

from ehr_jax import readers, terminology
from ehr_jax.cohort.build import Cohort, build_cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.filters import Stage
from ehr_jax.cohort.visits import PER_VISIT, Visits
from ehr_jax.readers.records import KINDS, Coverage, Source
from ehr_jax.storage.files import atomic_file, cache_dir, private_folder, remove_partial_files

_VISIT_ARRAYS = ("patient_ids", "lengths", *PER_VISIT)
_COHORT_ARRAYS = ("split", "eligible", "true_diagnoses")
_MATRIX_ARRAYS = ("data", "indices", "indptr")
# A damaged archive fails in any of these ways; zip's checksums catch damaged content.
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)


def load_cohort(source: Source, config: CohortConfig) -> Cohort:
    """The cohort, rebuilt if the files, the settings, the terminology or this package changed."""
    files = [path.resolve() for path in readers.source_files(source)]
    code = sorted(Path(__file__).parents[1].rglob("*.py"))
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
    visits = cohort.visits
    facts = {
        "vocabularies": visits.vocabularies,
        "outside_vocabulary": cohort.outside_vocabulary,
        "kept_apart": cohort.kept_apart,
        "funnel": cohort.funnel,
        "coverage": dataclasses.asdict(cohort.coverage),
    }
    arrays: dict[str, Any] = {"version": version, "facts": json.dumps(facts)}
    arrays |= {name: getattr(visits, name) for name in _VISIT_ARRAYS}
    arrays |= {name: getattr(cohort, name) for name in _COHORT_ARRAYS}
    for kind in KINDS:
        arrays |= {f"{kind}_{name}": getattr(visits.codes[kind], name) for name in _MATRIX_ARRAYS}
    remove_partial_files(entry)
    with atomic_file(entry) as partial:
        np.savez(partial, **arrays)


def _read(entry: Path, version: str, config: CohortConfig) -> Cohort:
    with entry.open("rb") as file, np.load(file) as arrays:
        if arrays["version"] != version:
            raise KeyError(version)
        facts = json.loads(arrays["facts"].item())
        vocabularies = {kind: tuple(facts["vocabularies"][kind]) for kind in KINDS}
        columns = {name: arrays[name] for name in _VISIT_ARRAYS}
        codes = {
            kind: sparse.csr_array(
                tuple(arrays[f"{kind}_{name}"] for name in _MATRIX_ARRAYS),
                shape=(len(columns["times"]), len(vocabularies[kind])),
            )
            for kind in KINDS
        }
        return Cohort(
            config=config,
            visits=Visits(**columns, codes=codes, vocabularies=vocabularies),
            **{name: arrays[name] for name in _COHORT_ARRAYS},
            outside_vocabulary=facts["outside_vocabulary"],
            kept_apart={kind: tuple(facts["kept_apart"][kind]) for kind in KINDS},
            funnel=tuple(Stage(*stage) for stage in facts["funnel"]),
            coverage=Coverage(**facts["coverage"]),
        )
