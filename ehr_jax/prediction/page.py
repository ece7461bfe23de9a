"""A self-contained HTML page about one patient. It is given nothing of any other."""

import functools
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from ehr_jax.cohort.visits import OTHER_MEDICATION, code_columns, kind_name
from ehr_jax.prediction import NOTES, NOTICE
from ehr_jax.prediction.occlusion import DETAILED_VISITS, WHOLE_VISIT
from ehr_jax.prediction.patients import NewPatients
from ehr_jax.prediction.predictor import Predictor
from ehr_jax.terminology.names import code_name

_CAUSES_SHOWN = 6


def render(
    predictor: Predictor, patient: NewPatients, predictions: pd.DataFrame, explanation: pd.DataFrame
) -> str:
    """The page for one patient's predictions, given the effect of each cause on them."""
    summary = predictor.trained.task.summary(predictions.to_dict("records"))
    answers = predictions.dropna(subset="code").to_dict("records") if summary.ranked else []
    for answer in answers:
        own = explanation[explanation["code"] == answer["code"]]
        own = own.sort_values("effect", key=np.abs, ascending=False, kind="stable")
        whole = own["kind"] == WHOLE_VISIT
        answer["visits"] = own[whole].head(_CAUSES_SHOWN).to_dict("records")
        answer["causes"] = own[~whole].head(_CAUSES_SHOWN).to_dict("records")
        answer["scale"] = max(own["effect"].abs().max(), 1e-9)
    return _template().render(
        patient_id=patient.visits.patient_ids[0],
        config=predictor.trained.config,
        summary=summary,
        checked_with=predictions.get("checked_with", [""])[0],
        seeds=predictor.seeds,
        answers=answers,
        timeline=_timeline(patient),
        heatmaps=predictor.heatmaps(patient.visits) if answers else [],
        detailed_visits=DETAILED_VISITS,
        notes=NOTES,
        notice=NOTICE,
    )


def _timeline(patient: NewPatients) -> list[dict]:
    """Each visit's codes, with the name under which the model reads each, if it does."""
    record, trained = patient.record, patient.trained
    hidden = trained.task.hidden_kinds(patient.visits, trained.config.cohort)
    timeline = []
    for row, (visit_id, time) in enumerate(zip(record.visit_ids, record.times, strict=True)):
        read_as = {
            ("medication" if kind == OTHER_MEDICATION else kind, column): names[column]
            for kind, names in patient.names.items()
            for column in record.codes[kind][[row]].indices
            if names[column] in code_columns(patient.visits.vocabularies[kind])
            and not (kind in hidden and row == len(record) - 1)
        }
        codes = {
            kind_name(kind): [
                {
                    "code": (code := record.vocabularies[kind][column]),
                    "name": code_name(kind, code),
                    "read_as": read_as.get((kind, column)),
                }
                for column in matrix[[row]].indices
            ]
            for kind, matrix in record.codes.items()
            if matrix.nnz and kind != OTHER_MEDICATION
        }
        if row < len(patient.given):  # A visit to come has no date and no codes.
            timeline.append({"id": visit_id, "date": time.astype("datetime64[D]"), "codes": codes})
    return timeline


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text)
