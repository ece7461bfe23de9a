"""What must be said of a new patient beside the labels' own rows."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from csrec_jax.safety import SafetyCheck, current_drugs
from csrec_jax.safety.history import falls_under
from csrec_jax.timeline import A_YEAR, current_entries, is_in_classes, latest_lists
from ehr_jax.cohort.naming import matching
from ehr_jax.cohort.profile import ADULT_AGE
from ehr_jax.cohort.visits import UNREAD_MEDICATION, Visits, entry_rows
from ehr_jax.metrics.labels import LabelSets
from ehr_jax.task import Cases
from ehr_jax.terminology.names import code_name

OUTSIDE = "outside the training cohort"
_FEWEST = 0.05  # An age group that had less of the training visits is outside a run's experience.


def outside(cases: Cases) -> list[str]:
    """Why each patient is outside the run's experience, or an empty text."""
    record, condition, children = cases.record, cases.config.condition, cases.profile.child_share
    aged = record.latest(np.isfinite(record.ages))[record.last]
    ages = np.where(aged >= 0, record.ages[aged], np.nan)
    coded = record.codes["diagnosis"] @ (
        matching(record.vocabularies["diagnosis"], condition) * 1.0
    )
    reasons = {
        f"no diagnosis of {' or '.join(condition)}": (record.patient_sums(coded) == 0)
        & bool(condition),
        "a child": (ages < ADULT_AGE) & (children < _FEWEST),
        "an adult": (ages >= ADULT_AGE) & (children > 1 - _FEWEST),
        "mostly unknown codes": cases.unknown_share > 0.5,
    }
    holds, flags = np.column_stack([*reasons.values()]), [""] * len(ages)
    for patient in np.flatnonzero(holds.any(axis=1)):
        flags[patient] = f"{OUTSIDE}: {', '.join(itertools.compress(reasons, holds[patient]))}"
    return flags


def unread(record: Visits) -> list[str]:
    """For each patient, the drugs with no ATC code of the past year or the latest list."""
    since, names = latest_lists(record), defaultdict[int, dict[str, None]](dict)
    for kind in (kind for kind in ("medication", UNREAD_MEDICATION) if kind in record.codes):
        matrix, codes = record.codes[kind], record.vocabularies[kind]
        lacks_atc = np.array([kind == UNREAD_MEDICATION or ":" in code for code in codes], bool)
        rows = entry_rows(matrix)
        patients = record.patient[rows]
        is_recent = record.times[record.last[patients]] - record.times[rows] < A_YEAR
        current = lacks_atc[matrix.indices] & (is_recent | (rows >= since[patients]))
        for row, column in zip(rows[current], matrix.indices[current], strict=True):
            # A bar between spaces would start another flag.
            names[record.patient[row]][re.sub(r" +\|", "|", repr(codes[column]))] = None
    flags = [""] * len(since)
    for patient, own in names.items():
        flags[patient] = f"not checked against {', '.join(own)}, which could not be read as a drug"
    return flags


def unlabelled(cases: Cases, label_of: Sequence[str | None]) -> list[str]:
    """For each patient, the current drugs of the labels' classes that no label stands for."""
    record, flags = cases.record, [""] * len(cases.scores)
    matrix, codes = record.codes["medication"], record.vocabularies["medication"]
    lacking = is_in_classes(record, cases.config) & np.array([not own for own in label_of], bool)
    entries = current_entries(record, cases.config)
    entries = entries[lacking[matrix.indices[entries]]]
    patients, names = record.patient[entry_rows(matrix)[entries]], defaultdict[int, list[str]](list)
    for patient, column in zip(patients, matrix.indices[entries], strict=True):
        names[patient].append(_named(codes[column]))
    for patient, own in names.items():
        flags[patient] = f"also takes {', '.join(own)}, too rare in training to be a label"
    return flags


def ruled_out(cases: Cases, check: SafetyCheck, stopped: LabelSets, **limits: Any) -> list[str]:
    """For each patient, the drugs that they take and should not, which no label's row stops.

    Such a drug is no label, or is one member of a class that may go on, or was left off a later
    list. `stopped` marks the labels that the check withholds from a patient who takes them.
    """
    record, labels = cases.record, cases.questions.labels
    matrix, codes = record.codes["medication"], record.vocabularies["medication"]
    # The last visit's own antihypertensives are the answer, and no current drugs.
    is_answer = np.isin(entry_rows(matrix), record.last)
    is_answer &= is_in_classes(record, cases.config)[matrix.indices]
    record = record.keep_entries("medication", ~is_answer) if is_answer.any() else record
    # Chunks share a vocabulary, so they ask about the same drugs, whose rules are worked out once.
    columns = [
        column
        for column, code in enumerate(codes)
        if check.has_rules_on(code) and not falls_under(code, limits["avoided"])
    ]
    drugs, flags = tuple(codes[code] for code in columns), [""] * len(cases.scores)
    if not drugs:
        return flags
    under = np.array([[falls_under(drug, [label]) for drug in drugs] for label in labels])
    going_on = current_drugs(record, record.last)[:, columns].toarray() & ~(stopped @ under)
    unsafe = check.review(record, record.last, drugs, **limits).blocked(going_on)
    patients = np.flatnonzero(unsafe.any(axis=1))
    if len(patients):
        going_on, unsafe = going_on[patients], unsafe[patients]
        review = check.review(record, record.last[patients], drugs, **limits)
        reasons = review.notes(np.full(unsafe.shape, -1.0), going_on & ~unsafe)["withheld"]
        for place, drug in np.argwhere(unsafe):
            why = reasons[place, drug].replace(" | ", "; ").replace(", recommended)", ")")
            said = f"takes {_named(drugs[drug])}, which is ruled out by {why}"
            flags[patients[place]] = " | ".join(filter(None, [flags[patients[place]], said]))
    return flags


def _named(drug: str) -> str:
    return f"{code_name('medication', drug)} ({drug})".strip()
