"""Tiny invented datasets, and ways to look at what was read from them."""

import gzip
import textwrap

from ehr_jax import readers
from ehr_jax.readers.diabetes130 import DRUGS
from ehr_jax.readers.records import Source

MIMIC4 = {
    "patients": """
        subject_id,gender,anchor_age,anchor_year,anchor_year_group
        1,F,60,2150,2011 - 2013
        2,M,45,2160,2017 - 2019
    """,
    "admissions": """
        subject_id,hadm_id,admittime,dischtime,deathtime,race
        1,19,2150-03-14 10:00:00,2150-03-18 10:00:00,,WHITE
        1,11,2151-05-02 08:30:00,2151-05-09 10:00:00,,WHITE
        2,21,2160-01-20 23:10:00,2160-01-25 10:00:00,,ASIAN
    """,
    "diagnoses_icd": """
        subject_id,hadm_id,seq_num,icd_code,icd_version
        1,19,1,4019,9
        1,19,2,0389,9
        1,11,1,25000,9
        2,21,1,I10,10
    """,
    "procedures_icd": """
        subject_id,hadm_id,seq_num,icd_code,icd_version
        1,19,1,3893,9
    """,
    "prescriptions": """
        subject_id,hadm_id,pharmacy_id,drug_type,drug,ndc,route
        1,19,7,MAIN,Metoprolol Tartrate,51079025520,PO
        2,21,8,MAIN,Lisinopril,00904198861,PO
    """,
}

OMOP = {
    "person": """
        person_id,gender_concept_id,year_of_birth
        -9000000000000000001,8532,1950
        2,8507,1980
    """,
    "visit_occurrence": """
        visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_start_datetime
        9000000000000000001,-9000000000000000001,9201,2010-03-14,2010-03-14 10:00:00
        20,2,38004207,2020-01-02,
    """,
    "condition_occurrence": """
        person_id,visit_occurrence_id,condition_concept_id,condition_source_value,condition_source_concept_id
        -9000000000000000001,9000000000000000001,501,401.9,0
        -9000000000000000001,9000000000000000001,0,V5861,0
        2,20,501,LOCAL-77,0
    """,
    "procedure_occurrence": """
        person_id,visit_occurrence_id,procedure_concept_id,procedure_source_value,procedure_source_concept_id
        2,20,0,Z79.01,502
    """,
    "drug_exposure": """
        person_id,visit_occurrence_id,drug_concept_id,drug_source_value,drug_source_concept_id,route_source_value
        2,20,503,314076,503,PO
    """,
    "concept": """
        concept_id,concept_name,vocabulary_id,concept_code
        0,No matching concept,None,No matching concept
        501,Essential hypertension,SNOMED,59621000
        502,Long term use of anticoagulants,ICD10CM,Z79.01
        503,lisinopril 10 MG Oral Tablet,RxNorm,314076
    """,
}

DIABETES130 = {
    "diabetic_data": "\n".join(
        [
            f"encounter_id,patient_nbr,gender,age,diag_1,diag_2,diag_3,{','.join(DRUGS)}",
            f"1000,7,Female,[70-80),38,250.01,?,Steady{',No' * 22}",
            f"999,7,Female,[60-70),8.0,V57,E909{',No' * 18},Up{',No' * 4}",
        ]
    )
}


def write(path, text):
    data = (textwrap.dedent(text).strip("\n").rstrip(" ").rstrip("\n") + "\n").encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_dataset(folder, tables, **more_rows):
    """Writes the tables as CSV, each with the further rows given under its name."""
    for name, text in tables.items():
        rows = [textwrap.dedent(text).strip(), *more_rows.get(name, [])]
        write(folder / f"{name}.csv", "\n".join(rows))
    return folder


def read(dataset, path, drug_map=""):
    return readers.read(Source(dataset, str(path), str(drug_map)))


def rows(records, *columns, **where):
    """The distinct values of the columns, sorted, in the events that match `where`."""
    events = records.events
    for name, value in where.items():
        events = events[events[name] == value]
    found = set(events[list(columns)].itertuples(index=False, name=None))
    return sorted(row if len(columns) > 1 else row[0] for row in found)


def visit_order(records, patient):
    return [visit for _, visit in rows(records, "time", "visit_id", patient_id=patient)]
