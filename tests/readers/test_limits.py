"""Input far past each limit of docs/datasets.md, and data that must not be written to."""

import gzip
import json
import shutil
import subprocess
import sys

import pytest

from ehr_jax.cohort import cache
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.errors import UserError
from ehr_jax.readers.records import Source
from tests.readers.samples import DIABETES130, MIMIC4, OMOP, read, write, write_dataset
from tests.readers.test_meds import write_meds

HEADER = "patient_id,visit_id,time,kind,code,system\n"
READ_UNDER_CAPS = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from ehr_jax import errors
from ehr_jax import readers
from ehr_jax.readers import records
import pyarrow
pyarrow.set_cpu_count(2)  # each thread's stack counts against the cap
for path in sys.argv[1:]:
    try:
        readers.read(records.Source("table", path))
        print(json.dumps("read"))
    except errors.UserError as error:
        print(json.dumps(str(error)))
"""


def lines(template, count=50_000):
    return "".join(f"{template.format(number)}\n" for number in range(count))


def test_input_past_each_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    row = "1,1,2020-01-01,diagnosis,I10,icd10\n"
    cases = {
        "50,000 different codes, over": HEADER + lines("1,1,2020-01-01,diagnosis,{},local"),
        "50,000 visits, over": HEADER + lines("1,{},2020-01-01,diagnosis,I10,icd10"),
        "50,000 systems, over": HEADER + lines("{0},{0},2020-01-01,diagnosis,{0},s{0}x"),
        "limit of 255 characters": HEADER + "x" * 9000 + lines("{0},{0},,diagnosis,I10,icd10"),
        "limit of 10,000 characters": HEADER + row + row.replace("I10", "x" * 1_000_000),
        "has a row of over": HEADER + row + row.replace("I10", "x" * 50_000_000),
        "has no column patient_id": "a title\n" * 1_000_000 + HEADER + row,
    }
    paths = [tmp_path / f"{number}.csv.gz" for number in range(len(cases))]
    for path, text in zip(paths, cases.values(), strict=True):
        path.write_bytes(gzip.compress(text.encode(), 1))
    command = [sys.executable, "-c", READ_UNDER_CAPS, *paths]
    child = subprocess.run(command, capture_output=True, text=True, check=True)
    for expected, message in zip(cases, map(json.loads, child.stdout.splitlines()), strict=True):
        assert expected in message
        assert len(message) < 600


def test_the_header_may_follow_49_rows_and_no_more(tmp_path):
    table = HEADER + "1,1,,diagnosis,I10,"
    assert len(read("table", write(tmp_path / "t.csv", "title\n" * 49 + table)).events) == 1
    with pytest.raises(UserError, match="has no column"):
        read("table", write(tmp_path / "t.csv", "title\n" * 50 + table))


@pytest.mark.parametrize("dataset", ["mimic4", "diabetes130", "omop", "meds", "table"])
def test_the_data_folder_is_only_read(tmp_path, dataset):
    """Root ignores permissions, so this also shows that nothing was made, changed or removed."""
    folder = tmp_path / "data"
    if dataset == "omop":
        shutil.make_archive(folder / "cdm", "zip", write_dataset(tmp_path / "cdm", OMOP))
    elif dataset == "meds":
        write_meds(folder := tmp_path / "meds", [(1, "train"), (2, "tuning")])
    else:
        table = {"events": HEADER + "1,1,,diagnosis,I10,"}
        write_dataset(folder, {"mimic4": MIMIC4, "diabetes130": DIABETES130}.get(dataset, table))

    def state():
        return {path: path.stat().st_ctime_ns for path in [folder, *folder.rglob("*")]}

    for path in state():
        path.chmod(0o555)
    before = state()
    with pytest.raises(UserError, match="need one each"):  # read whole, and too few to split
        cache.load_cohort(Source(dataset, str(folder)), CohortConfig())
    assert state() == before
