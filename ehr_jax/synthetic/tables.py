"""Stays and their codes as rows of MIMIC-IV 3.1's tables."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ehr_jax.synthetic.columns import draw_text, lookup, providers
from ehr_jax.synthetic.course import Events, repeat_rows
from ehr_jax.synthetic.stays import FIRST_YEAR, LAST_YEAR, Stays, duration

_YEARS_PER_GROUP = 3
_YEAR_GROUPS = [f"{y} - {y + 2}" for y in range(FIRST_YEAR, LAST_YEAR, _YEARS_PER_GROUP)]
_DIES_IN_LAST_STAY = 0.05
_THROUGH_EMERGENCY = 0.69
_ADMISSION_TYPES = {"EW EMER.": 33, "EU OBSERVATION": 22, "OBSERVATION ADMIT": 15, "URGENT": 10}
_ORIGINS = {"EMERGENCY ROOM": 45, "PHYSICIAN REFERRAL": 30, "TRANSFER FROM HOSPITAL": 10}
_DESTINATIONS = {"HOME": 36, "": 27, "HOME HEALTH CARE": 18, "SKILLED NURSING FACILITY": 10}
_BACKGROUND = {
    "insurance": {"Medicare": 45, "Private": 32, "Medicaid": 19, "Other": 4},
    "language": {"English": 90, "Spanish": 4, "Russian": 2, "Chinese": 2},
    "marital_status": {"MARRIED": 42, "SINGLE": 38, "WIDOWED": 10, "DIVORCED": 7, "": 3},
    "race": {"WHITE": 62, "BLACK/AFRICAN AMERICAN": 14, "HISPANIC OR LATINO": 6, "ASIAN": 4},
}


def draw_deaths(rng: np.random.Generator, stays: Stays) -> np.ndarray:
    """Draws the stays that end in death. Only a patient's last stay can."""
    is_last = np.roll(stays.is_first, -1)
    return is_last & (rng.random(len(stays)) < _DIES_IN_LAST_STAY)


def patients_table(stays: Stays, died: np.ndarray) -> pa.RecordBatch:
    """The rows of `patients`, anchored at the first stay."""
    first, last = stays.is_first, np.roll(stays.is_first, -1)
    anchor_year = stays.admitted[first].astype("datetime64[Y]").astype(int) + 1970
    group = (anchor_year - stays.years_shifted[first] - FIRST_YEAR) // _YEARS_PER_GROUP
    return pa.record_batch(
        {
            "subject_id": stays.subject_id[first],
            "gender": lookup("FM", stays.male[first].astype(int)),
            "anchor_age": stays.age[first].astype(int),
            "anchor_year": anchor_year,
            # Leap days can carry a shifted date just across New Year.
            "anchor_year_group": lookup(_YEAR_GROUPS, group.clip(0, len(_YEAR_GROUPS) - 1)),
            "dod": pa.array(stays.discharged[last].astype("datetime64[D]"), mask=~died[last]),
        }
    )


def admissions_table(rng: np.random.Generator, stays: Stays, died: np.ndarray) -> pa.RecordBatch:
    """The rows of `admissions`. Columns that no reader uses are drawn at random."""
    count = len(stays)
    planned = rng.random(count) >= _THROUGH_EMERGENCY
    destination = draw_text(rng, _DESTINATIONS, count).to_numpy(zero_copy_only=False)
    return pa.record_batch(
        {
            "subject_id": stays.subject_id,
            "hadm_id": stays.hadm_id,
            "admittime": stays.admitted,
            "dischtime": stays.discharged,
            "deathtime": pa.array(stays.discharged, mask=~died),
            "admission_type": draw_text(rng, _ADMISSION_TYPES, count),
            "admit_provider_id": providers(rng.permutation(count)),
            "admission_location": draw_text(rng, _ORIGINS, count),
            "discharge_location": np.where(died, "DIED", destination),
            **{
                name: draw_text(rng, shares, stays.is_first.sum()).take(stays.patient)
                for name, shares in _BACKGROUND.items()
            },
            "edregtime": pa.array(stays.admitted - duration(rng.random(count) / 3), mask=planned),
            "edouttime": pa.array(stays.admitted + duration(rng.random(count) / 9), mask=planned),
            "hospital_expire_flag": died.astype(int),
        }
    )


def diagnoses_table(stays: Stays, events: Events, codes: pd.DataFrame) -> pa.RecordBatch:
    """The rows of `diagnoses_icd`, each in the ICD version of its stay."""
    uses_icd10 = stays.uses_icd10[events.stay]
    _, position = repeat_rows(np.bincount(events.stay))
    return pa.record_batch(
        {
            "subject_id": stays.subject_id[events.stay],
            "hadm_id": stays.hadm_id[events.stay],
            "seq_num": position + 1,
            "icd_code": lookup([*codes.icd9, *codes.icd10], events.item + len(codes) * uses_icd10),
            "icd_version": 9 + uses_icd10,
        }
    )


def procedures_table(
    rng: np.random.Generator, stays: Stays, events: Events, codes: pd.DataFrame
) -> pa.RecordBatch:
    """The rows of `procedures_icd`, each dated within its stay."""
    done = stays.admitted[events.stay] + duration(rng.uniform(0, stays.days[events.stay]))
    chartdate = pa.array(done.astype("datetime64[D]"))
    return diagnoses_table(stays, events, codes).add_column(3, "chartdate", chartdate)
