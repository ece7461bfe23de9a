import concurrent.futures
import os
import resource
import stat

import numpy as np
import pytest

from ehr_jax import readers, synthetic, terminology
from ehr_jax.cohort import cache
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.readers.records import Source
from ehr_jax.storage import files as storage
from tests.invented import hospital

CONFIG = CohortConfig()


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("EHR_JAX_CACHE", str(tmp_path))
    hospital().to_csv(tmp_path / "events.csv", index=False)
    return Source("table", str(tmp_path / "events.csv"))


@pytest.fixture
def reads(monkeypatch):
    calls, read = [], readers.read
    monkeypatch.setattr(readers, "read", lambda source: calls.append(source) or read(source))
    return calls


def test_second_load_reads_nothing_and_is_equal(source, reads, tmp_path):
    first, second = (cache.load_cohort(source, CONFIG) for _ in range(2))
    assert len(reads) == 1
    assert first.fingerprint() == second.fingerprint()
    for name in "funnel", "coverage", "outside_vocabulary":
        assert getattr(first, name) == getattr(second, name)
    (entry,) = tmp_path.rglob("*.npz")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry, entry.parent)] == [0o600, 0o700]


def test_key_covers_settings_files_and_terminology(source, reads, tmp_path, monkeypatch):
    before = cache.load_cohort(source, CONFIG).fingerprint()
    assert cache.load_cohort(source, CohortConfig(split_seed=1)).fingerprint() != before
    path = tmp_path / "events.csv"
    old = path.stat()
    path.write_text(path.read_text().replace(",4280,", ",4281,"))
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert cache.load_cohort(source, CONFIG).fingerprint() != before
    monkeypatch.setattr(terminology, "fingerprint", lambda: "a new formulary")
    cache.load_cohort(source, CONFIG)
    assert len(reads) == 4


def test_any_damage_is_repaired(source, tmp_path):
    expected = cache.load_cohort(source, CONFIG).fingerprint()
    (entry,) = tmp_path.rglob("*.npz")
    whole, rng = entry.read_bytes(), np.random.default_rng(0)
    for place in [0, len(whole) - 5, *rng.integers(len(whole), size=12)]:
        for damaged in whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]:
            entry.write_bytes(damaged)
            assert cache.load_cohort(source, CONFIG).fingerprint() == expected


def test_interrupted_write_leaves_nothing(source, tmp_path, monkeypatch):
    def write_half(path, **arrays):
        path.write_bytes(b"PK")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", write_half)
    with pytest.raises(KeyboardInterrupt):
        cache.load_cohort(source, CONFIG)
    assert not list(tmp_path.rglob("*.npz"))


def test_runs_at_once_build_it_once(source, reads):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        cohorts = list(pool.map(cache.load_cohort, [source] * 3, [CONFIG] * 3))
    assert len(reads) == len({cohort.fingerprint() for cohort in cohorts}) == 1


def test_the_next_write_clears_what_a_killed_one_left(source, tmp_path):
    expected = cache.load_cohort(source, CONFIG).fingerprint()
    (entry,) = tmp_path.rglob("*.npz")
    killed = storage.atomic_file(entry)
    killed.__enter__().write_bytes(entry.read_bytes()[:1000])  # and never leaves the block
    entry.unlink()
    assert cache.load_cohort(source, CONFIG).fingerprint() == expected
    assert list(tmp_path.rglob("*.npz")) == [entry]


def test_a_full_disk_costs_only_the_cache(source, tmp_path, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # cuts the write off
    try:
        cohort = cache.load_cohort(source, CONFIG)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "not cached" in caplog.text
    assert not list(tmp_path.rglob("*.npz"))
    assert cohort.fingerprint() == cache.load_cohort(source, CONFIG).fingerprint()


def test_an_unwritable_cache_stops_no_dataset(source, tmp_path, monkeypatch, caplog):
    expected = cache.load_cohort(source, CONFIG).fingerprint()
    # Not even root can make a folder under a file.
    monkeypatch.setenv("EHR_JAX_CACHE", str(tmp_path / "events.csv"))
    assert cache.load_cohort(source, CONFIG).fingerprint() == expected
    assert "EHR_JAX_CACHE" in caplog.text
    monkeypatch.setattr(synthetic.hospital, "DEFAULT_PATIENTS", 40)
    assert cache.load_cohort(Source("synthetic"), CONFIG).coverage.patients == 40


def test_a_cached_hospital_that_lost_a_table_is_written_again(source, monkeypatch):
    monkeypatch.setattr(synthetic.hospital, "DEFAULT_PATIENTS", 5)
    table = synthetic.default_hospital() / "hosp" / "patients.csv.gz"
    whole = table.read_bytes()
    table.unlink()
    synthetic.default_hospital()
    assert table.read_bytes() == whole
