"""Which visit to prescribe for, and what is known of the patient on coming to it."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from csrec_jax.safety.history import is_short_course
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.naming import cohort_names, matching
from ehr_jax.cohort.profile import Profile
from ehr_jax.cohort.visits import Visits, entry_rows
from ehr_jax.task import Timeline
from ehr_jax.terminology.chronic import is_lasting

NEXT = "next"
A_YEAR = np.timedelta64(365, "D")
_SECONDS_A_DAY, _DAYS_A_YEAR = 86_400, 365.25


def timeline(given: Visits, visit: str, config: CohortConfig, profile: Profile) -> Timeline:
    """Adds a visit to come for the patients who need one, and fills in what the model should see.

    With `last`, the visits stay exactly as they were given.
    """
    if visit == "last":
        return Timeline(given, given)
    drugs = given.sizes(*(kind for kind in given.codes if kind.endswith("medication")))
    is_over = (drugs[given.last] > 0) | (visit == NEXT)
    rows = given.last[is_over]
    # In the record no time passes, so that no contraindication runs out before the next visit.
    record = given.with_empty_visits(
        given.patient_ids[is_over],
        visit_ids=np.full(len(rows), NEXT),
        times=given.times[rows],
        ages=given.ages[rows],
        sexes=given.sexes[rows],
    )
    times = record.times.copy()
    times[record.last[is_over]] += np.timedelta64(round(profile.gap_days * _SECONDS_A_DAY), "s")
    inputs = _with_lasting_diagnoses(_with_current_drugs(record, config), config.condition)
    return Timeline(record, _with_traits(dataclasses.replace(inputs, times=times), record))


def current_entries(record: Visits, config: CohortConfig) -> Int[np.ndarray, " entries"]:
    """Where the drugs that patients take on coming to their last visit lie in the record.

    They are the latest earlier list. If that has no drug of the labels' classes it may be partial,
    so the latest such drugs of the past year count too.
    """
    matrix, in_classes = record.codes["medication"], is_in_classes(record, config)
    latest, treated = latest_lists(record), latest_lists(record, in_classes)
    is_recent = record.times[record.last] - record.times[treated] < A_YEAR
    earlier = record.entries("medication", treated[(treated >= 0) & (treated < latest) & is_recent])
    earlier = earlier[in_classes[matrix.indices[earlier]]]
    return np.r_[record.entries("medication", latest[latest >= 0]), earlier]


def is_in_classes(record: Visits, config: CohortConfig) -> Bool[np.ndarray, " drugs"]:
    """Which of the record's drugs are in the cohort's `drug_classes`."""
    names = cohort_names(record.vocabularies["medication"], "medication", config)
    return np.array([bool(name) for name in names], bool)


def latest_lists(
    record: Visits, among: Bool[np.ndarray, " drugs"] | bool = True
) -> Int[np.ndarray, " patients"]:
    """The row of each patient's latest list of drugs before the last visit, or -1.

    A visit with no drugs `among` these, or with short courses alone, is no such list.
    """
    long_term = np.array([not is_short_course(c) for c in record.vocabularies["medication"]], bool)
    lists = record.codes["medication"] @ (long_term & among).astype(float) > 0
    lists[record.last] = False
    return record.latest(lists)[record.last]


def _with_current_drugs(record: Visits, config: CohortConfig) -> Visits:
    """Models read the previous visit's drugs, so that visit gets all the current ones."""
    entries = current_entries(record, config)
    patients = record.patient[entry_rows(record.codes["medication"])[entries]]
    return record.copy_entries("medication", entries, record.last[patients] - 1)


def _with_lasting_diagnoses(visits: Visits, condition: Sequence[str]) -> Visits:
    """A last visit without diagnoses gets the lasting ones of the latest visit that has any.

    One that lacks the cohort's condition also gets that. A model reads its absence as a cure, and
    would stop the drugs of a patient who comes in with a cold.
    """
    matrix, codes = visits.codes["diagnosis"], visits.vocabularies["diagnosis"]

    def latest_entries(marked: Bool[np.ndarray, " visits"]) -> Int[np.ndarray, " entries"]:
        rows = visits.latest(marked)[visits.last]
        return visits.entries("diagnosis", rows[(rows >= 0) & (rows != visits.last)])

    earlier, is_condition = (
        latest_entries(visits.sizes("diagnosis") > 0),
        matching(codes, condition),
    )
    lasting = [code for code in np.unique(matrix.indices[earlier]) if is_lasting(codes[code])]
    coded = latest_entries(matrix @ is_condition.astype(float) > 0)
    carried = np.r_[
        earlier[np.isin(matrix.indices[earlier], lasting)],
        coded[is_condition[matrix.indices[coded]]],
    ]
    rows = visits.last[visits.patient[entry_rows(matrix)[carried]]]
    return visits.copy_entries("diagnosis", carried, rows)


def _with_traits(visits: Visits, record: Visits) -> Visits:
    """The last visit gets the latest known sex, and the latest known age grown to its date."""
    ages, sexes, last = visits.ages.copy(), visits.sexes.copy(), visits.last
    aged, sexed = (visits.latest(known)[last] for known in (np.isfinite(ages), sexes != ""))
    years = (visits.times[last] - record.times[aged]) / np.timedelta64(1, "D") / _DAYS_A_YEAR
    ages[last] = np.where(aged >= 0, ages[aged] + years, np.nan)
    sexes[last] = np.where(sexed >= 0, sexes[sexed], "")
    return dataclasses.replace(visits, ages=ages, sexes=sexes)
