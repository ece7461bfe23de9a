"""Choosing a dataset, Diabetes-130, and the `prepare` command."""

import stat
import subprocess
import sys

import pandas as pd
import pyarrow.parquet
import pytest

from ehr_jax import readers, synthetic
from ehr_jax.errors import UserError
from ehr_jax.readers.records import Source
from experiments import prepare
from experiments.ui import cli
from tests.readers.samples import DIABETES130, MIMIC4, read, rows, visit_order, write, write_dataset


def run_prepare(**flags):
    argv = ["prepare", *(f"--{name}={value}" for name, value in flags.items())]
    cli.execute(prepare.define_flags, prepare.main, prepare.__doc__, argv)


@pytest.mark.parametrize("dataset", sorted(set(readers.DATASETS) - {"synthetic"}))
def test_missing_data_says_how_to_get_it(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"data/{dataset} does not exist.*=synthetic") as error:
        readers.source_files(Source(dataset))
    is_open = dataset in ("mimic3_demo", "mimic4_demo", "diabetes130", "meps")
    assert (f"experiments.download --dataset={dataset}" in str(error.value)) == is_open


def test_a_mistyped_dataset_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'omop'"):
        readers.read(Source("omap"))


def test_source_files_lists_the_tables_and_the_drug_map(tmp_path):
    folder = write_dataset(tmp_path / "mimic", MIMIC4)
    source = Source("mimic4", str(folder), str(tmp_path / "map.csv"))
    with pytest.raises(UserError, match=r"--drug_map names .*map\.csv"):
        readers.source_files(source)
    drug_map = write(tmp_path / "map.csv", "name,atc\nhouse blend,C07AB02")
    assert set(readers.source_files(source)) == {*folder.iterdir(), drug_map}


def test_synthetic_reads_the_given_folder_or_else_the_default(tmp_path, monkeypatch):
    default = write_dataset(tmp_path / "default", MIMIC4)
    monkeypatch.setattr(synthetic, "default_hospital", lambda: default)
    assert readers.read(Source("synthetic")).coverage.patients == 2
    with pytest.raises(UserError, match="absent does not exist"):
        read("synthetic", tmp_path / "absent")


def test_reading_needs_no_jax():
    check = "import sys, ehr_jax.readers; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize("eight", ["8", "8.0", '"8,0"'])
def test_diabetes130_restores_zeros_and_orders_by_numeric_id(tmp_path, eight):
    saved = DIABETES130["diabetic_data"].replace("8.0", eight)
    records = read("diabetes130", write_dataset(tmp_path, {"diabetic_data": saved}))
    assert visit_order(records, "7") == ["999", "1000"]
    assert rows(records, "visit_id", "rank", "code", system="icd9") == [
        ("1000", 1, "038"),
        ("1000", 2, "25001"),
        ("999", 1, "008"),
        ("999", 2, "V57"),
        ("999", 3, "E909"),
    ]
    assert rows(records, "visit_id", "code", "age", "sex", kind="medication") == [
        ("1000", "A10BA02", 75, "F"),
        ("999", "A10BA02", 65, "F"),
        ("999", "A10BB01", 65, "F"),
    ]


@pytest.fixture
def prepared(tmp_path):
    orders = ["1,11,1,MAIN,Timolol,,OU"] * 2 + ["1,11,1,BASE,Bag,0,IV", "1,11,1,MAIN,Zzyzx,,PO"]
    folder = write_dataset(tmp_path / "mimic", MIMIC4, prescriptions=orders)
    run_prepare(dataset="mimic4", data_dir=folder, output=tmp_path / "out" / "events.parquet")
    return tmp_path / "out" / "events.parquet"


def test_a_prepared_file_is_private_and_reads_back_the_same(capsys, tmp_path, prepared):
    original, again = read("mimic4", tmp_path / "mimic"), read("table", prepared)
    pd.testing.assert_frame_equal(again.events, original.events)
    assert again.coverage == original.coverage
    assert rows(again, "code", "count", route="eye") == [("S01ED01", 2)]
    assert stat.S_IMODE(prepared.stat().st_mode) == 0o600
    assert list(prepared.parent.iterdir()) == [prepared]
    assert "Mapped 4 of 5 drug orders (80.0%)." in capsys.readouterr().out


def test_a_prepared_file_with_a_changed_code_is_refused(prepared):
    prepared.write_bytes(prepared.read_bytes().replace(b"0389", b"0388", 1))
    with pytest.raises(UserError, match="damaged"):
        read("table", prepared)


def test_a_prepared_file_that_was_cut_down_gets_its_own_coverage(prepared):
    pyarrow.parquet.write_table(pyarrow.parquet.read_table(prepared).slice(0, 1), prepared)
    assert read("table", prepared).coverage.visits == 1


def test_prepare_overwrites_neither_its_input_nor_another_kind_of_file(prepared):
    with pytest.raises(SystemExit, match="would overwrite"):
        run_prepare(dataset="table", data_dir=prepared, output=prepared)
    with pytest.raises(SystemExit, match=r"ends in \.parquet"):
        run_prepare(dataset="table", data_dir=prepared, output=prepared.with_suffix(".csv"))
