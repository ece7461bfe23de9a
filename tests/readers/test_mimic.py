import gzip

import pandas as pd
import pytest

from ehr_jax import readers, tabular
from ehr_jax.errors import UserError
from ehr_jax.readers.records import Source
from ehr_jax.tabular import formats
from ehr_jax.terminology.drugs import DrugMapper
from tests.readers.samples import MIMIC4, read, rows, visit_order, write, write_dataset

MIMIC3 = {
    "PATIENTS": "SUBJECT_ID,GENDER,DOB\n1,F,2100-03-14 00:00:00\n2,M,1860-01-20 00:00:00",
    "ADMISSIONS": MIMIC4["admissions"].upper(),
    "DIAGNOSES_ICD": "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,19,1,E8881\n1,11,,\n2,21,1,4019",
    "PROCEDURES_ICD": "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE",
    "PRESCRIPTIONS": MIMIC4["prescriptions"].upper(),
}


@pytest.fixture
def mimic4(tmp_path):
    def read_with(drug_map="", **more_rows):
        folder = write_dataset(tmp_path / "mimic", MIMIC4, **more_rows)
        return read("mimic4", folder, drug_map and write(tmp_path / "map.csv", drug_map))

    return read_with


def drugs(records, visit):
    return rows(records, "code", "count", visit_id=visit, kind="medication")


def test_the_event_table_keeps_its_contract(mimic4):
    records = mimic4()
    assert records.events.dtypes.astype(str).to_dict() == {
        **dict.fromkeys(["patient_id", "visit_id", "kind", "code"], "category"),
        **dict.fromkeys(["system", "route", "sex"], "category"),
        **{"time": "datetime64[s]", "count": "int32", "rank": "Int16"},
        **{"age": "float32", "year": "Int16"},
    }
    assert rows(records, "kind", "system", "code", visit_id="19") == [
        ("diagnosis", "icd9", "0389"),
        ("diagnosis", "icd9", "4019"),
        ("medication", "atc", "C07AB02"),
        ("procedure", "icd9", "3893"),
    ]
    assert rows(records, "route", kind="medication") == ["systemic"]
    assert (records.coverage.patients, records.coverage.visits) == (2, 3)


def test_ndcs_keep_their_leading_zeros_beside_a_blank(mimic4):
    orders = ["1,11,1,MAIN,House blend,00904198861,PO", "1,11,2,MAIN,Furosemide,,IV"]
    records = mimic4("ndc,atc\n00904198861,C08CA01", prescriptions=orders)
    assert drugs(records, "11") == [("C03CA01", 1), ("C08CA01", 1)]


def test_placeholder_ndcs_are_counted_and_never_a_label(mimic4):
    orders = ["1,11,1,MAIN,,0,PO", "1,11,2,MAIN,,,PO"]
    records = mimic4("ndc,atc\n00904198861,C09AA03", prescriptions=orders)
    assert drugs(records, "11") == []
    assert records.coverage.unmapped_medication_rows == 2


def test_an_order_with_its_diluent_is_one_drug(mimic4):
    orders = ["1,11,5,MAIN,Furosemide,1,IV", "1,11,5,BASE,0.9% Sodium Chloride,0,IV"]
    records = mimic4(prescriptions=orders)
    assert drugs(records, "11") == [("C03CA01", 1)]
    assert records.coverage.skipped == {"drug rows that are diluents (BASE)": 1}
    assert records.coverage.medication_rows == 4


def test_codes_that_differ_in_leading_zeros_stay_apart(mimic4):
    records = mimic4(
        procedures_icd=["1,11,1,0117,9", "1,11,2,117,9"],
        diagnoses_icd=["1,11,2,042,9", "1,11,3,0042,9"],
    )
    assert rows(records, "code", visit_id="11") == ["0042", "0117", "042", "117", "25000"]


def test_one_spelling_in_two_icd_versions_is_two_codes(mimic4):
    records = mimic4(diagnoses_icd=["1,11,2,E8881,9", "1,11,3,E8881,10"])
    assert rows(records, "system", code="E8881") == ["icd10", "icd9"]


def test_padding_makes_no_new_code_or_drug(mimic4):
    records = mimic4(
        diagnoses_icd=['1,19,3,"4019   ",9'],
        prescriptions=["1,19,9,MAIN,Metoprolol Tartrate ,,PO "],
    )
    assert rows(records, "code", "count", code="4019") == [("4019", 2)]
    assert drugs(records, "19") == [("C07AB02", 2)]


def test_a_code_in_no_dictionary_is_kept(mimic4):
    assert rows(mimic4(diagnoses_icd=["1,11,2,6009,9"]), "code", visit_id="11") == ["25000", "6009"]


def test_a_repeated_diagnosis_is_one_event_with_its_best_rank(mimic4):
    events = mimic4(diagnoses_icd=["1,19,7,0389,9"]).events.query("code == '0389'")
    assert events[["rank", "count"]].to_numpy().tolist() == [[2, 2]]


def test_unmapped_drugs_are_named_and_combinations_become_ingredients(mimic4):
    orders = ["1,11,1,MAIN,Zzyzx,1,PO"] * 2 + ["1,11,2,MAIN,Lisinopril-Hydrochlorothiazide,2,PO"]
    records = mimic4(prescriptions=orders)
    assert drugs(records, "11") == [("C03AA03", 1), ("C09AA03", 1)]
    assert records.coverage.summary()[1:] == [
        "Mapped 3 of 5 drug orders (60.0%).",
        "Commonest unmapped drugs, which --drug_map can add: Zzyzx (2).",
    ]


def test_similar_drug_names_and_ndcs_stay_apart(mimic4):
    orders = ["1,11,1,MAIN,Metoprolol,00904000001,PO", "1,11,2,MAIN,Metoclopramide,00904000002,PO"]
    assert drugs(mimic4(prescriptions=orders), "11") == [("A03FA01", 1), ("C07AB02", 1)]


def test_mimic3_reads_alike_in_either_case_and_gzipped(tmp_path):
    for name, text in MIMIC3.items():
        write(tmp_path / "full" / f"{name}.csv.gz", text)
        write(tmp_path / "demo" / f"{name.lower()}.csv", text.lower())
    full, demo = read("mimic3", tmp_path / "full"), read("mimic3_demo", tmp_path / "demo")
    pd.testing.assert_frame_equal(full.events, demo.events)
    assert rows(full, "system", "code", kind="diagnosis") == [("icd9", "4019"), ("icd9", "E8881")]
    assert [round(age) for age in rows(full, "age")] == [50, 91]
    assert full.coverage.skipped == {"rows without a code": 1, "visits without any code": 1}


@pytest.mark.parametrize(
    ("people", "others"), [("core", "hosp"), ("hosp", "hosp"), ("files/3.1/hosp",) * 2]
)
def test_every_folder_layout_loads(tmp_path, mimic4, people, others):
    for name, text in MIMIC4.items():
        folder = people if name in ("admissions", "patients") else others
        write(tmp_path / "root" / folder / f"{name}.csv", text.replace("race", "ethnicity"))
    pd.testing.assert_frame_equal(read("mimic4", tmp_path / "root").events, mimic4().events)


def test_a_long_file_is_streamed_and_each_drug_is_mapped_once(mimic4, monkeypatch):
    monkeypatch.setattr(tabular, "CHUNK_ROWS", 500)
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 4096)
    chunks, mapped = [], []
    as_text, map_drug = tabular.text.as_text, DrugMapper.map
    monkeypatch.setattr(tabular.text, "as_text", lambda *a: chunks.append(len(a[0])) or as_text(*a))
    monkeypatch.setattr(DrugMapper, "map", lambda s, **k: mapped.append(k) or map_drug(s, **k))
    orders = ["1,11,1,MAIN,Furosemide,1,IV"] * 3000 + ["1,11,2,MAIN,Amlodipine,2,PO"]
    assert drugs(mimic4(prescriptions=orders), "11") == [("C03CA01", 3000), ("C08CA01", 1)]
    assert max(chunks) < 700
    assert len(mapped) == 4


def test_visits_are_ordered_by_time_and_not_by_id(mimic4):
    assert visit_order(mimic4(), "1") == ["19", "11"]


def test_backward_nested_and_simultaneous_stays_read_alike_in_any_row_order(mimic4):
    stays = [
        "2,22,2161-01-02 10:00:00,2161-01-01 10:00:00,,",
        "2,23,2160-01-21 10:00:00,2160-01-22 10:00:00,,",
        "2,24,2160-01-20 23:10:00,2160-01-21 10:00:00,,",
    ]
    codes = [f"2,{visit},1,J{visit}0,10" for visit in (22, 23, 24)]
    records = mimic4(admissions=stays, diagnoses_icd=codes)
    reordered = mimic4(admissions=stays[::-1], diagnoses_icd=codes[::-1])
    pd.testing.assert_frame_equal(records.events, reordered.events)
    assert visit_order(records, "2") == ["21", "24", "23", "22"]


@pytest.mark.parametrize("death", ["2162-01-05 12:00:00", "2162-01-01 00:00:00"])
def test_a_stay_after_death_is_left_out_but_not_the_stay_of_the_death(mimic4, death):
    stays = [f"2,22,2162-01-01 10:00:00,,{death},", f"2,23,2162-01-05 12:01:00,,{death},"]
    records = mimic4(admissions=stays, diagnoses_icd=["2,22,1,I469,10", "2,23,1,Z529,10"])
    assert visit_order(records, "2") == ["21", "22"]
    assert records.coverage.skipped == {
        "visits that start after the patient's death": 1,
        "rows of visits that are left out": 1,
    }


def test_visits_without_codes_and_rows_without_visits_are_counted(mimic4):
    records = mimic4(admissions=["2,22,2162-01-01 10:00:00,,,"], diagnoses_icd=["2,99,1,I10,10"])
    assert list(records.events["visit_id"].cat.categories) == ["11", "19", "21"]
    assert records.coverage.visits == 4
    assert records.coverage.skipped == {
        "rows that belong to no listed visit": 1,
        "visits without any code": 1,
    }


def test_year_and_age_follow_the_anchor(mimic4):
    assert rows(mimic4(), "visit_id", "year", "age", "sex") == [
        ("11", 2012, 61, "F"),
        ("19", 2011, 60, "F"),
        ("21", 2017, 45, "M"),
    ]


@pytest.mark.parametrize(
    ("more_rows", "message"),
    [
        (
            {"admissions": ["2,19,2160-01-01,,,"]},
            "admissions.csv: visit '19' is under two patients",
        ),
        ({"diagnoses_icd": ["2,19,1,4019,9"]}, "diagnoses_icd.csv: visit '19' is under two"),
        ({"prescriptions": ["3,19,1,MAIN,Lasix,,"]}, "prescriptions.csv: visit '19' is under two"),
        ({"admissions": ["1,19,2160-01-01,,,"]}, "lists visit '19' twice"),
        ({"admissions": ["3,31,2160-01-01,,,"]}, "patients.csv lacks patient '3'"),
        ({"procedures_icd": ["1,19,2,9604,9", "1,19,3,117,9"]}, "'117' .* leading zeros"),
        ({"admissions": ["1,12,,,,"]}, "column admittime: no value in 1 of"),
        ({"patients": ["1,M,60,2150,2011 - 2013"]}, "column subject_id: '1' is listed twice"),
        ({"diagnoses_icd": ["1,19,3,V5861,"]}, "column icd_code: 'V5861' could be ICD-9 or ICD-10"),
        ({"diagnoses_icd": ["1,19,3,42,9"]}, "column icd_code: '42' .* leading zeros"),
        ({"diagnoses_icd": ["1,19,3,4019,11"]}, "column icd_version: '11' is not one of 9, 10"),
    ],
)
def test_faults_in_rows_are_errors(mimic4, more_rows, message):
    with pytest.raises(UserError, match=message):
        mimic4(**more_rows)


def test_a_missing_table_or_column_or_a_cut_file_is_an_error(tmp_path):
    write_dataset(tmp_path, MIMIC4)
    with pytest.raises(UserError, match="no column dob"):
        read("mimic3", tmp_path)
    text = (tmp_path / "prescriptions.csv").read_bytes()
    (tmp_path / "prescriptions.csv").unlink()
    with pytest.raises(UserError, match="has no table prescriptions"):
        readers.source_files(Source("mimic4", str(tmp_path)))
    (tmp_path / "prescriptions.csv.gz").write_bytes(gzip.compress(text)[:-12])
    with pytest.raises(UserError, match=r"prescriptions\.csv\.gz.*cut short"):
        read("mimic4", tmp_path)


def test_two_releases_in_one_folder_are_refused(tmp_path):
    for release in ("2.2", "3.1"):
        write_dataset(tmp_path / release, MIMIC4)
    with pytest.raises(UserError, match=r"Found both .*2\.2.* and .*3\.1"):
        read("mimic4", tmp_path)
