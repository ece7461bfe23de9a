"""MEPS, from small Stata files written in AHRQ's layout and from the Parquet copies."""

import random
import zipfile

import pandas as pd
import pytest

from ehr_jax.errors import UserError
from tests.readers.samples import read, rows, write

PERSONS = ["DUPERSID", "PANEL", "SEX", "AGE53X", "AGELAST"]
SURVEY = {
    # 2017, whose ids lack the panel. Its second person died during the year.
    "h201": (PERSONS, [("10001101", 22, 2, 61, 61), ("10002101", 21, 1, -1, 80)]),
    "h199": (["DUPERSID", "ICD10CDX"], [("10001101", "I10"), ("10002101", "V89")]),
    "h197a": (["DUPERSID", "RXDRGNAM", "RXNDC"], [("10001101", "-9", "-9")]),
    # 2018
    "h209": (PERSONS, [("2210001101", 22, 2, 62, 62), ("2310002101", 23, 1, 30, 30)]),
    "h207": (["DUPERSID", "ICD10CDX"], [("2210001101", "E11"), ("2210001101", "-15")]),
    "h206a": (
        ["DUPERSID", "RXDRGNAM", "RXNDC"],
        [
            *[("2210001101", "HYDROCHLOROTHIAZIDE-LISINOPRIL", "-15")] * 3,
            ("2210001101", "LISINOPRIL", "-15"),
            ("2210001101", "ANGIOTENSIN II INHIBITORS", "00093736598"),
        ],
    ),
    # 2023
    "h251": (["dupersid", "sex", "age23x"], [("2810001101", 1, 45)]),
    "h249": (["dupersid", "icd10cdx"], [("2810001101", "J45")]),
    "h248a": (["dupersid", "rxdrgnam"], [("2810001101", "TIMOLOL OPHTHALMIC")]),
}
LABELS = {"SEX": {1: "1 MALE", 2: "2 FEMALE"}, "AGE53X": {-1: "-1 INAPPLICABLE"}}


def write_file(folder, name, form="{}dta.zip", table=None):
    columns, records = table or SURVEY[name]
    frame = pd.DataFrame(records, columns=columns).assign(UNUSED=0.5)
    path = folder / form.format(name).replace(name, name.upper() if "DTA" in form else name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".csv", ".parquet"):
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
        return path
    labels = {column: LABELS[column] for column in LABELS if column in frame}
    frame.to_stata(path, write_index=False, version=118, value_labels=labels, compression=None)
    if path.suffix.lower() == ".zip":
        stata = path.read_bytes()
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{name.upper()}stata.DTA", stata)
            archive.writestr("readme.txt", "")
    return path


def write_survey(folder, form="{}dta.zip", names=SURVEY):
    for name in names:
        write_file(folder, name, form)
    return folder


@pytest.mark.parametrize(
    "form", ["{0}/{0}dta.zip", "{}DTA.ZIP", "{}.dta", "{}stata.dta", "{}.parquet", "{}.csv"]
)
def test_a_person_year_is_a_visit_in_every_format(tmp_path, form):
    records = read("meps", write_survey(tmp_path, form))
    assert rows(records, "patient_id", "visit_id", "time", "age", "sex") == [
        ("2110002101", "2110002101-2017", pd.Timestamp("2017"), 80, "M"),
        ("2210001101", "2210001101-2017", pd.Timestamp("2017"), 61, "F"),
        ("2210001101", "2210001101-2018", pd.Timestamp("2018"), 62, "F"),
        ("2810001101", "2810001101-2023", pd.Timestamp("2023"), 45, "M"),
    ]
    assert rows(records, "code", "count", visit_id="2210001101-2018") == [
        ("C03AA03", 3),
        ("C09AA03", 4),
        ("E11", 1),
    ]
    assert rows(records, "system", kind="diagnosis") == ["icd10"]
    assert rows(records, "code", route="eye") == ["S01ED01"]
    assert "rank" not in records.events
    uncoded = records.uncoded[["visit_id", "age", "sex"]].to_numpy().tolist()
    assert uncoded == [["2310002101-2018", 30, "M"]]
    assert records.unmapped[["visit_id", "order"]].to_numpy().tolist() == [
        ["2210001101-2017", "(masked)"],
        ["2210001101-2018", "ANGIOTENSIN II INHIBITORS"],
    ]
    assert records.coverage.unmapped_drugs == {"(masked)": 1, "ANGIOTENSIN II INHIBITORS": 1}
    assert records.coverage.skipped["conditions whose code is masked or unknown"] == 1


def test_a_drug_map_can_use_the_ndc(tmp_path):
    drug_map = write(tmp_path / "map.csv", "ndc,atc\n00093736598,C09CA01")
    assert "C09CA01" in rows(read("meps", write_survey(tmp_path), drug_map), "code")


def test_one_year_will_do_but_part_of_a_year_will_not(tmp_path):
    with pytest.raises(UserError, match=r"no MEPS file.*experiments\.download"):
        read("meps", tmp_path)
    assert (
        read("meps", write_survey(tmp_path, names=["h251", "h249", "h248a"])).coverage.visits == 1
    )
    write_file(tmp_path, "h209")
    with pytest.raises(UserError, match=r"2018: it lacks h207 \(conditions\) and h206a \(fills\)"):
        read("meps", tmp_path)


@pytest.mark.parametrize(
    ("columns", "records", "message"),
    [
        (["DUPERSID", "SEX"], [("10001101", 2)], "no PANEL"),
        (PERSONS, [("10,001,101", 22, 2, 61, 61)], "only digits"),
        (["DUPERSID", "PANEL"], [("10001101", 22)], "no column SEX"),
        (PERSONS, [("10001101", 22, 2, 610, 61)], "column AGE53X: '610'"),
        (PERSONS, [("10001101", panel, 2, 61, 61) for panel in (21, 22)], "listed twice"),
    ],
)
def test_a_bad_person_file_is_named(tmp_path, columns, records, message):
    write_file(write_survey(tmp_path), "h201", table=(columns, records))
    with pytest.raises(UserError, match=rf"h201dta\.zip.*{message}"):
        read("meps", tmp_path)


@pytest.mark.parametrize("form", ["{}dta.zip", "{}.dta"])
def test_a_cut_or_damaged_stata_file_never_crashes(tmp_path, form):
    path = write_file(write_survey(tmp_path, form, ["h251", "h249"]), "h248a", form)
    whole, rng = path.read_bytes(), random.Random(0)
    for length in 0, 3, len(whole) // 2, len(whole) - 70:
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"h248a.* cannot be read as Stata data"):
            read("meps", tmp_path)
    for _ in range(20):
        place = rng.randrange(len(whole))
        path.write_bytes(whole[:place] + bytes([rng.randrange(128)]) + whole[place + 1 :])
        try:
            assert "J45" in rows(read("meps", tmp_path), "code")
        except UserError as error:
            assert "h248a" in str(error)


def test_the_real_survey_agrees_with_plain_pandas(open_data):
    records = read("meps", open_data / "meps")
    assert (records.coverage.visits, records.coverage.medication_rows) == (146_994, 1_506_427)
    assert "rows that belong to no listed visit" not in records.coverage.skipped
    persons, conditions, fills = (
        pd.read_parquet(open_data / f"meps/{name}.parquet") for name in ("h201", "h199", "h197a")
    )
    visit = (persons["PANEL"].astype(str) + persons["DUPERSID"] + "-2017").set_axis(
        persons["DUPERSID"]
    )
    events = records.events[records.events["time"] == "2017-01-01"]
    for code, owners in {
        "I10": conditions["DUPERSID"][conditions["ICD10CDX"] == "I10"],
        "C03AA03": fills["DUPERSID"][fills["RXDRGNAM"].str.contains("HYDROCHLOROTHIAZIDE")],
    }.items():
        counts = events[events["code"] == code].set_index("visit_id")["count"]
        assert counts.to_dict() == owners.map(visit).value_counts().to_dict()
    # The class ANGIOTENSIN II INHIBITORS must not pass for the vasopressor angiotensin II.
    assert "C01CX09" not in set(records.events["code"].cat.categories)
