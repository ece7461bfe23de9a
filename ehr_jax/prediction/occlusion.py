"""Explains any model by occlusion: take a code or a visit away, and see how the scores move."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ehr_jax.cohort.visits import Visits, entry_rows
from ehr_jax.prediction.predictor import Predictor
from ehr_jax.terminology.names import code_name

# Each removal scores the whole history again, so codes are taken singly from recent visits only.
DETAILED_VISITS = 20
WHOLE_VISIT = "visit"
_COLUMNS = {
    **dict.fromkeys(["patient_id", "code", "visit_id"], "str"),
    "time": "datetime64[s]",
    **dict.fromkeys(["kind", "cause", "cause_name"], "str"),
    "effect": "float",
}
_REASONS = 3
_LEAST_REASON = 0.0005  # Anything less would read "+0.0 points".
_VISITS_AT_ONCE = 4096


class Cause(NamedTuple):
    """A code of a visit, or with the kind `WHOLE_VISIT` all of them."""

    visit: int
    kind: str
    column: int = -1


def effects(predictor: Predictor, patient: Visits, codes: list[str], raw: bool) -> pd.DataFrame:
    """For each predicted code and each cause, the probability minus that without the cause."""
    causes = _causes(predictor, patient)
    labels = [predictor.trained.labels.index(code) for code in codes]
    at_once = max(1, _VISITS_AT_ONCE // len(patient))
    # The first removal removes nothing, so that the baseline has the others' rounding.
    removals = [Cause(-1, WHOLE_VISIT), *causes]
    scores = np.concatenate(
        [
            predictor.probabilities(without(patient, removals[start : start + at_once]), raw)[
                :, labels
            ]
            for start in range(0, len(removals), at_once)
        ]
    )
    changes, rows = (scores[0] - scores[1:]).T, []
    for code, own in zip(codes, changes, strict=True):
        for place in np.argsort(-own, kind="stable"):
            visit, kind, column = causes[place]
            cause = "" if kind == WHOLE_VISIT else patient.vocabularies[kind][column]
            name = code_name(kind, cause) if cause else ""
            where = patient.visit_ids[visit], patient.times[visit]
            rows.append((patient.patient_ids[0], code, *where, kind, cause, name, own[place]))
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _causes(predictor: Predictor, patient: Visits) -> list[Cause]:
    trained, visits = predictor.trained, len(patient)
    hidden = trained.task.hidden_kinds(patient, trained.config.cohort)
    causes = [Cause(visit, WHOLE_VISIT) for visit in range(visits)]
    for kind, matrix in patient.codes.items():
        causes += [
            Cause(visit, kind, column)
            for visit, column in zip(entry_rows(matrix), matrix.indices, strict=True)
            if visits - DETAILED_VISITS <= visit < visits - (kind in hidden)
        ]
    return causes


def without(patient: Visits, causes: list[Cause]) -> Visits:
    """A copy of one patient for each cause, lacking that cause. An emptied visit stays."""
    copies = patient.of_patients(np.zeros(len(causes), int))
    visits, kinds, columns = map(np.array, zip(*causes, strict=True))
    for kind, matrix in copies.codes.items():
        copy, visit = np.divmod(entry_rows(matrix), len(patient))
        same_code = (kinds[copy] == kind) & (columns[copy] == matrix.indices)
        kept = (visit != visits[copy]) | ~(same_code | (kinds[copy] == WHOLE_VISIT))
        copies = copies.keep_entries(kind, kept)
    return copies


def reasons(explanation: pd.DataFrame, code: str) -> str:
    """The single codes that raise a prediction most, in words."""
    raising = (explanation["kind"] != WHOLE_VISIT) & (explanation["effect"] >= _LEAST_REASON)
    strongest = explanation[raising & (explanation["code"] == code)].head(_REASONS)
    return " | ".join(
        f"{row.cause} {row.cause_name} at visit {row.visit_id} ({100 * row.effect:+.1f} points)"
        for row in strongest.itertuples()
    )
