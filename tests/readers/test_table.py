import datetime
from pathlib import Path

import pandas as pd
import pytest

from ehr_jax import readers, tabular
from ehr_jax.errors import UserError
from ehr_jax.readers.collector import MAX_CODES_PER_VISIT
from ehr_jax.readers.visits import MAX_VISITS_PER_PATIENT
from tests.readers.samples import read, rows, write

EXAMPLE = Path(__file__).parents[2] / "data" / "examples" / "events.csv"


def events(**columns):
    """Reads a DataFrame with these columns, and a plain value for each other one."""
    plain = {"patient_id": 1, "visit_id": 1, "time": "2020-01-01", "kind": "diagnosis"}
    size = max(len(column) for column in columns.values() if isinstance(column, list))
    frame = pd.DataFrame(plain | {"code": "I10"} | columns, index=range(size))
    return readers.from_dataframe(frame)


def test_the_example_gives_standard_codes():
    records = read("table", EXAMPLE)
    assert rows(records, "kind", "code", visit_id="ben-1") == [
        ("diagnosis", "0389"),
        ("diagnosis", "4019"),
        ("medication", "S01ED01"),
        ("procedure", "3893"),
    ]
    assert rows(records, "route", code="S01ED01") == ["eye"]
    drugs = rows(records, "code", "route", visit_id="ben-2", kind="medication")
    assert drugs == [("C03AA03", "systemic"), ("C09CA01", "systemic")]


@pytest.mark.parametrize("suffix", [".tsv", ".csv.gz", ".parquet", ".xlsx", None])
def test_every_format_gives_the_same_events(tmp_path, suffix):
    frame = pd.read_csv(EXAMPLE, dtype={"code": str}, parse_dates=["time"]).iloc[::-1]
    path = tmp_path / f"events{suffix}"
    if suffix == ".parquet":
        frame.to_parquet(path)
    elif suffix == ".xlsx":
        frame.to_excel(path, index=False)
    elif suffix:
        frame.to_csv(path, sep="\t" if suffix == ".tsv" else ",")
    records = read("table", tmp_path) if suffix else readers.from_dataframe(frame)
    pd.testing.assert_frame_equal(records.events, read("table", EXAMPLE).events)


def test_a_table_from_excel_equals_the_clean_one(tmp_path):
    clean = """
        patient_id,visit_id,time,kind,code,system,age,sex
        123,1,2020-03-04 09:05,diagnosis,E119,icd10,61.5,F
        123,2,2020-12-25 00:00,diagnosis,4019,icd9,62,F
    """
    saved = (
        "\ufeffWard 5;;;;;;;\r\n Patient ID;Visit ID;Date;KIND;Code;System;Age;Gender\r\n"
        "123.0;1,0;4.3.2020 9:05;Diagnosis;e11.9 ;ICD-10-CM;61,5;female\r\n;;;;;;;\r\n"
        "123;2;25.12.2020;DIAGNOSIS;401,9;9;62;f\r\n"
    )
    pd.testing.assert_frame_equal(
        read("table", write(tmp_path / "saved.csv", saved)).events,
        read("table", write(tmp_path / "clean.csv", clean)).events,
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ["2020-03-04T14:30:00", "2020-12-25"],
        ["2020-03-04T16:30:00+02:00", "2020-12-25T00:00:00Z"],
        ["2020/3/4 14:30", "20201225"],
        ["202003041430", "20201225000000"],
        ["3/4/2020 2:30 PM", "12/25/2020"],
        ["04/03/2020 14:30", "25/12/2020"],
        ["4-Mar-2020 14:30", "December 25, 2020"],
        ["43894.6041666667", "44190"],
        [datetime.datetime(2020, 3, 4, 14, 30), datetime.date(2020, 12, 25)],
        list(pd.to_datetime(["2020-03-04 15:30", "2020-12-25 01:00"]).tz_localize("Europe/Paris")),
    ],
)
def test_date_spellings(spellings):
    assert rows(events(visit_id=[1, 2], time=spellings), "visit_id", "time") == [
        ("1", pd.Timestamp("2020-03-04 14:30")),
        ("2", pd.Timestamp("2020-12-25")),
    ]


def test_an_accented_id_is_one_patient_however_it_is_encoded():
    records = events(patient_id=["Zo\u00eb", "Zoe\u0308"], visit_id=[1, 2])
    assert rows(records, "patient_id") == ["Zo\u00eb"]


def test_rows_filtered_out_of_a_categorical_are_not_judged():
    frame = pd.read_csv(EXAMPLE, dtype="category")
    frame["kind"] = frame["kind"].cat.add_categories("lab")
    expected = read("table", EXAMPLE).events
    pd.testing.assert_frame_equal(readers.from_dataframe(frame).events, expected)


def test_a_visit_starts_at_its_earliest_row():
    records = events(time=["2020-01-03", None, "2020-01-02"], code=["I10", "J45", "N18"])
    assert rows(records, "time") == [pd.Timestamp("2020-01-02")]


def test_time_is_needed_only_to_order_visits():
    frame = pd.DataFrame({"patient_id": [1, 2], "visit_id": [1, 2], "kind": "dx", "code": "I10"})
    assert rows(readers.from_dataframe(frame), "patient_id") == ["1", "2"]
    with pytest.raises(UserError, match="column time: patient '1' has several visits"):
        readers.from_dataframe(frame.assign(patient_id=1))


def test_systems_are_inferred_where_the_code_tells():
    diagnoses = events(code=[4019, "I10", "E87.5", "E888.1", "E119"])
    assert rows(diagnoses, "code", system="icd9") == ["4019", "E8881"]
    assert rows(diagnoses, "code", system="icd10") == ["E119", "E875", "I10"]
    drugs = events(kind="medication", code=["c07ab02", "Norvasc 5 mg", "00904198861"])
    assert rows(drugs, "code") == ["C07AB02", "C08CA01"]
    assert drugs.coverage.unmapped_drugs == {"00904198861": 1}


def test_a_word_in_place_of_a_diagnosis_is_counted_and_no_label():
    records = events(code=["I10", "UNKNOWN", "flu"], system=["icd10", "icd10", "local"])
    assert rows(records, "code") == ["I10", "flu"]
    assert [*records.coverage.skipped.values()] == [1]


def test_other_systems_are_taken_as_they_are():
    records = events(kind=["diagnosis", "medication"], code=["a.1", "38"], system="Local")
    assert rows(records, "system", "code") == [("local", "38"), ("local", "a.1")]
    assert rows(records, "route", kind="medication") == ["systemic"]


def test_icd9_categories_are_not_mistaken_for_lost_zeros():
    assert rows(events(code=["389", "401", "486"]), "code") == ["389", "401", "486"]
    assert rows(events(code=["389", "401.9", "428.0"]), "code") == ["389", "4019", "4280"]
    assert rows(events(code=["389.", "4019", "4280"]), "code") == ["389", "4019", "4280"]


def test_splits_are_kept_under_their_standard_names():
    records = events(patient_id=[1, 2, 3], visit_id=[1, 2, 3], split=["Train", "val", "test"])
    assert rows(records, "patient_id", "split") == [
        ("1", "train"),
        ("2", "validation"),
        ("3", "test"),
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": ["03/04/2020"]}, "column time: '03/04/2020' could have the day or the month"),
        ({"time": ["13/04/2020", "04/13/2020"]}, "'13/04/2020' has the day first, but '04/13"),
        ({"time": ["03/14/20"]}, "column time: '03/14/20' is not a date"),
        ({"time": ["2020-02-30"]}, "column time: '2020-02-30' is not a date"),
        ({"time": ["2020-13-01"]}, "column time: '2020-13-01' is not a date"),
        ({"time": ["202003"]}, "column time: '202003' is not a date"),
        ({"time": ["20201301"]}, "column time: '20201301' is not a date"),
        ({"time": ["4 Mon 2020"]}, "column time: '4 Mon 2020' is not a date"),
        ({"time": ["4 Mar 2020 14:30 GMT+2"]}, "column time: .* is not a date"),
        ({"time": ["March 2020"]}, "column time: 'March 2020' is not a date"),
        ({"code": ["E8881"]}, "column code: 'E8881' could be ICD-9 or ICD-10"),
        ({"code": ["V58.61", "401.9"]}, "column code: 'V58.61' could be ICD-9 or ICD-10"),
        ({"code": [42]}, "column code: '42' seems to have lost its leading zeros"),
        ({"code": [38.9], "system": "icd9"}, "'38.9' seems to have lost its leading zeros"),
        ({"code": [4019, 25000, 389]}, "'389' seems to have lost its leading zeros"),
        ({"code": [401.9, 414.01, 428.0]}, "'428' seems to have lost its trailing zeros"),
        ({"code": [3893, 9604, 117], "kind": "procedure"}, "'117' seems to have lost"),
        ({"code": [210093], "kind": "procedure", "system": "icd10"}, "'210093' seems to have lost"),
        ({"code": ["I10; E11"]}, "'I10; E11' is not an ICD code"),
        ({"code": ["401,428"], "system": "icd9"}, "'401,428' is not an ICD code"),
        ({"code": ["4019.0"]}, "'4019.0' seems to have been stored as a number"),
        ({"code": ["3893.0"], "kind": "procedure", "system": 9}, "stored as a number"),
        ({"code": ["38341003"]}, "'38341003' is no ICD-9 or ICD-10 diagnosis"),
        ({"system": ["icd9"]}, "'I10' is given as icd9"),
        ({"code": [904198861], "kind": "medication"}, "'904198861' is a drug, and needs a system"),
        ({"code": ["00904198861"], "kind": "medication"}, "bare NDCs.*--drug_map"),
        ({"code": ["pill"], "kind": "medication", "system": "atc"}, "'pill' is not an ATC code"),
        ({"kind": ["lab"]}, "column kind: 'lab' is not one of diagnosis, procedure, medication"),
        ({"kind": ["dx", None]}, "column kind: no value in 1 of its rows"),
        ({"patient_id": [1, None]}, "column patient_id: no value in 1 of its rows"),
        ({"patient_id": ["4.78E+18"]}, r"column patient_id: '4.78E\+18' is an id that was rounded"),
        ({"patient_id": [1, 2]}, "visit '1' is under two patients, '1' and '2'"),
        ({"age": ["old"]}, "column age: 'old' is not a number"),
        ({"count": [0]}, "column count: '0' is not a whole number from 1"),
        ({"visit_id": [1, 2], "split": ["train", "test"]}, "patient '1' is in 2 splits"),
        ({"patient_id": [1, 2], "visit_id": [1, 2], "split": ["test", ""]}, "'2' is in 0 splits"),
        ({"code": [["I10", "J45"]]}, "column code holds lists"),
        ({"code": []}, "has no visits"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_an_example(columns, message):
    with pytest.raises(UserError, match=message):
        events(**columns)


def test_messages_name_the_file(tmp_path):
    path = write(tmp_path / "mine.csv", "patient_id,visit_id,kind,code\n1,1,diagnosis,V10")
    with pytest.raises(UserError, match=r"mine\.csv, column code: 'V10'"):
        read("table", path)


def test_limits_keep_everything_up_to_them_and_refuse_more():
    codes = list(range(MAX_CODES_PER_VISIT + 1))
    assert len(events(code=codes[1:], system="local").events) == MAX_CODES_PER_VISIT
    with pytest.raises(UserError, match="visit '1' has 2,001 different codes, over the limit"):
        events(code=codes, system="local")
    visits = list(range(MAX_VISITS_PER_PATIENT + 1))
    assert len(events(visit_id=visits[1:]).events) == MAX_VISITS_PER_PATIENT
    with pytest.raises(UserError, match="patient '1' has 5,001 visits, over the limit"):
        events(visit_id=visits)


@pytest.mark.parametrize("chunk_rows", [2, 100])
def test_unmapped_systemic_orders_are_listed_once_for_each_visit(monkeypatch, chunk_rows):
    monkeypatch.setattr(tabular, "CHUNK_ROWS", chunk_rows)
    frame = pd.DataFrame(
        [
            ("p2", "v3", "2021-01-01", "Unknownol", None),
            ("p1", "v1", "2020-01-01", "Lisinopril", "PO"),
            ("p1", "v1", "2020-01-01", "Unknownol", "PO"),
            ("p1", "v1", "2020-01-01", "Insulin syringe 1 mL", None),
            ("p1", "v1", "2020-01-01", "Unknownol", "IV"),
            ("p1", "v1", "2020-01-01", "Otherol if blood glucose is high", None),
            ("p1", "v2", "2020-06-01", "Unknownol", "both eyes"),
            ("p1", "v2", "2020-06-01", "Unknownol cream", None),
        ],
        columns=["patient_id", "visit_id", "time", "code", "route"],
    ).assign(kind="medication")
    records = readers.from_dataframe(frame)
    assert records.unmapped.to_dict("list") == {
        "patient_id": ["p1", "p1", "p2"],
        "visit_id": ["v1", "v1", "v3"],
        "time": [pd.Timestamp(year) for year in ("2020", "2020", "2021")],
        "order": ["Otherol if blood glucose is high", "Unknownol", "Unknownol"],
    }
    assert records.coverage.unmapped_medication_rows == 7
    assert list(records.uncoded) == ["patient_id", "visit_id", "time"]
    assert readers.from_dataframe(frame.iloc[[1, 3, 6]]).unmapped is None
