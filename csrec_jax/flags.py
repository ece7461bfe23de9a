"""What must be said of a new patient beside the labels' own rows."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from csrec_jax.safety import SafetyCheck
from csrec_jax.safety.history import falls_under
from csrec_jax.timeline import latest_lists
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
    """For each patient, the drugs with no ATC code on or since the latest list of their drugs."""
    since, names = latest_lists(record), defaultdict[int, dict[str, None]](dict)
    for kind in (kind for kind in ("medication", UNREAD_MEDICATION) if kind in record.codes):
        matrix, codes = record.codes[kind], record.vocabularies[kind]
        lacks_atc = np.array([kind == UNREAD_MEDICATION or ":" in code for code in codes], bool)
        rows = entry_rows(matrix)
        current = lacks_atc[matrix.indices] & (rows >= since[record.patient[rows]])
        for row, column in zip(rows[current], matrix.indices[current], strict=True):
            # A bar between spaces would start another flag.
            names[record.patient[row]][re.sub(r" +\|", "|", repr(codes[column]))] = None
    flags = [""] * len(since)
    for patient, own in names.items():
        flags[patient] = f"not checked against {', '.join(own)}, which could not be read as a drug"
    return flags


def ruled_out(
    record: Visits, check: SafetyCheck, labels: Sequence[str], withheld: LabelSets, **limits: Any
) -> list[str]:
    """For each patient, the drugs that they take and should not, which no withheld label covers.

    Such a drug is too rare to be a label, or is one member of a class that may go on.
    """
    lists, codes = latest_lists(record), record.vocabularies["medication"]
    listed = record.codes["medication"][np.maximum(lists, 0)]
    columns = [code for code in np.unique(listed.indices) if check.has_rules_on(codes[code])]
    drugs, flags = tuple(codes[code] for code in columns), [""] * len(lists)
    if not drugs:
        return flags
    review = check.review(record, record.last, drugs, **limits)
    under = np.array([[falls_under(drug, [label]) for drug in drugs] for label in labels])
    unsafe = listed[:, columns].toarray() & (lists >= 0)[:, None] & review.ruled_out
    unsafe &= ~(withheld @ under) & [not falls_under(drug, limits["avoided"]) for drug in drugs]
    if unsafe.any():
        reasons = review.notes(np.full(unsafe.shape, -1.0), np.zeros_like(unsafe))["withheld"]
        for patient, drug in np.argwhere(unsafe):
            name = f"{code_name('medication', drugs[drug])} ({drugs[drug]})".strip()
            said = (
                f"takes {name}, which is ruled out by {reasons[patient, drug].replace(' | ', '; ')}"
            )
            flags[patient] = " | ".join(filter(None, [flags[patient], said]))
    return flags
