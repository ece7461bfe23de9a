import shutil
import zipfile

import pandas as pd
import pytest

from ehr_jax import readers
from ehr_jax.errors import UserError
from ehr_jax.readers.records import Source
from tests.readers.samples import OMOP, read, rows, write, write_dataset

LONG_VISIT = "9000000000000000001"
WITHOUT_VOCABULARY = {name: text for name, text in OMOP.items() if name != "concept"}


@pytest.fixture
def folder(tmp_path):
    return write_dataset(tmp_path / "cdm", OMOP)


def test_codes_come_from_the_source_or_else_the_standard_concept(folder):
    records = read("omop", folder)
    assert rows(records, "visit_id", "kind", "system", "code") == [
        ("20", "diagnosis", "icd10", "Z7901"),  # filed among procedures
        ("20", "diagnosis", "snomed", "59621000"),
        ("20", "medication", "atc", "C09AA03"),
        (LONG_VISIT, "diagnosis", "icd9", "4019"),
        (LONG_VISIT, "diagnosis", "icd9", "V5861"),  # the version of the visit's other code
    ]
    assert rows(records, "patient_id", "time", "age", "sex") == [
        ("-9000000000000000001", pd.Timestamp("2010-03-14 10:00"), 60, "F"),
        ("2", pd.Timestamp("2020-01-02"), 40, "M"),
    ]


def test_without_a_vocabulary_concept_ids_are_the_codes(tmp_path):
    records = read("omop", write_dataset(tmp_path, WITHOUT_VOCABULARY))
    assert rows(records, "code", system="omop") == ["501"]
    assert records.coverage.unmapped_drugs == {"314076": 1}


def test_an_unsettled_v_code_asks_for_the_vocabulary(tmp_path):
    write_dataset(tmp_path, WITHOUT_VOCABULARY, condition_occurrence=["2,20,0,V1011,0"])
    with pytest.raises(UserError, match=r"condition_source_value: 'V1011' could be.*CONCEPT"):
        read("omop", tmp_path)


@pytest.mark.parametrize("table", ["observation", "measurement", "device_exposure"])
def test_only_icd_codes_are_taken_from_other_tables(folder, table):
    header = f"person_id,visit_occurrence_id,{table.split('_')[0]}_source_concept_id"
    write(folder / f"{table}.csv", f"{header}\n2,20,502\n2,20,501\n2,20,")
    records = read("omop", folder)
    assert rows(records, "count", code="Z7901") == [2]
    assert [*records.coverage.skipped.values()] == [2]
    (folder / "concept.csv").unlink()
    assert "no concept table lists ICD codes: 1" in read("omop", folder).coverage.summary()[-1]


def test_an_icd_procedure_filed_among_drugs_is_a_procedure(tmp_path):
    more = {"concept": ["504,Injection of insulin,ICD9Proc,99.17"]}
    write_dataset(tmp_path, OMOP, drug_exposure=["2,20,0,99.17,504,"], **more)
    assert rows(read("omop", tmp_path), "system", "code", kind="procedure") == [("icd9", "9917")]


def test_a_row_without_a_visit_joins_the_one_that_its_date_falls_in(tmp_path):
    visits = """
        visit_occurrence_id,person_id,visit_start_date,visit_end_date
        20,2,2020-01-02,2020-01-09
        21,2,2020-01-04,2020-01-04
        22,2,2020-02-01,
    """
    conditions = """
        person_id,visit_occurrence_id,condition_concept_id,condition_start_date
        2,,1,2020-01-01
        2,,2,2020-01-02
        2,,3,2020-01-04
        2,22,4,2020-01-04
        2,,5,2020-01-09
        2,,6,2020-02-01
        2,,7,2020-02-02
        3,,8,2020-01-03
    """
    write_dataset(tmp_path, OMOP | {"visit_occurrence": visits, "condition_occurrence": conditions})
    records = read("omop", tmp_path)
    joined = dict(rows(records, "code", "visit_id", system="omop"))
    assert joined == {"2": "20", "3": "21", "4": "22", "5": "20", "6": "22"}
    assert records.coverage.skipped == {"rows that belong to no listed visit": 3}


def test_a_read_code_is_not_taken_for_icd(tmp_path):
    write_dataset(tmp_path, OMOP, condition_occurrence=["2,20,501,G20..,0", "2,20,501,G200.00,0"])
    records = read("omop", tmp_path)
    assert rows(records, "count", code="59621000") == [3]


def test_the_mimic_conversions_own_concepts_are_read_beside_athenas(tmp_path):
    own = OMOP["concept"].split()[0] + "\n2000000001,Sinus rhythm,mimiciv_chart,Sinus rhythm"
    charted = ["2,20,501,Sinus rhythm,2000000001"]
    write_dataset(tmp_path, OMOP | {"2b_concept": own}, condition_occurrence=charted)
    assert rows(read("omop", tmp_path), "count", code="59621000") == [1]


def test_a_placeholder_birth_gives_no_age(tmp_path):
    write_dataset(tmp_path, OMOP | {"person": OMOP["person"].replace("1980", "1800")})
    events = read("omop", tmp_path).events
    assert events["age"].isna().tolist() == (events["patient_id"] == "2").tolist()


def test_a_visit_on_the_day_of_death_is_kept_and_a_later_one_is_not(folder):
    deaths = "person_id,death_date\n2,2020-01-01\n-9000000000000000001,2010-03-14"
    write(folder / "death.csv", deaths)
    assert rows(read("omop", folder), "visit_id") == [LONG_VISIT]


def test_athena_vocabulary_with_a_stray_quote(folder):
    expected = read("omop", folder).events
    text = (folder / "concept.csv").read_text().replace(",", "\t")
    write(folder / "concept.csv", text.replace("Essential", '"Essential'))
    pd.testing.assert_frame_equal(read("omop", folder).events, expected)


def test_parquet_parts_and_zip_read_as_csv_does(tmp_path, folder):
    with zipfile.ZipFile(tmp_path / "cdm.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"export/{path.stem.upper()}.csv")
            (parts := tmp_path / "parquet" / path.stem).mkdir(parents=True)
            frame = pd.read_csv(path)
            frame[:1].to_parquet(parts / "part-0.parquet")
            frame[1:].to_parquet(parts / "part-1.parquet")
    parts_in_zip = shutil.make_archive(tmp_path / "parts", "zip", tmp_path / "parquet")
    for path in (tmp_path / "cdm.zip", tmp_path / "parquet", parts_in_zip):
        pd.testing.assert_frame_equal(read("omop", path).events, read("omop", folder).events)
    assert len(readers.source_files(Source("omop", str(tmp_path / "parquet")))) == 2 * len(OMOP)


def test_a_missing_table_or_a_damaged_zip_is_an_error(tmp_path, folder):
    (folder / "drug_exposure.csv").unlink()
    with pytest.raises(UserError, match="has no table drug_exposure"):
        read("omop", folder)
    with pytest.raises(UserError, match=r"cdm\.zip cannot be unpacked"):
        read("omop", write(tmp_path / "cdm.zip", "PK"))
