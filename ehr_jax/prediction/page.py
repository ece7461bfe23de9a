"""A self-contained HTML page about one patient. It is given nothing of any other."""

import functools
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from ehr_jax.prediction import NOTICE
from ehr_jax.prediction.occlusion import DETAILED_VISITS, WHOLE_VISIT
from ehr_jax.prediction.patients import NewPatients
from ehr_jax.prediction.predictor import Predictor
from ehr_jax.terminology.names import code_name

_CAUSES_SHOWN = 6


def render(
    predictor: Predictor, patient: NewPatients, predictions: pd.DataFrame, explanation: pd.DataFrame
) -> str:
    """The page for one patient's predictions, given the effect of each cause on them."""
    answers = predictions.dropna(subset="code").to_dict("records")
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
        heading=predictor.trained.task.heading(patient.visits.visit_ids[-1]),
        seeds=predictor.seeds,
        answers=answers,
        timeline=_timeline(patient),
        heatmaps=predictor.heatmaps(patient.visits) if answers else [],
        detailed_visits=DETAILED_VISITS,
        notice=NOTICE,
    )


def _timeline(patient: NewPatients) -> list[dict]:
    record, trained = patient.record, patient.trained
    hidden = trained.task.hidden_kinds(patient.visits, trained.config.cohort)
    timeline = [
        {"id": visit, "date": str(time.astype("datetime64[D]")), "codes": {}}
        for visit, time in zip(record.visit_ids, record.times, strict=True)
    ]
    for kind, names in patient.names.items():
        unknown = patient.unknown(kind)
        for row, visit in enumerate(timeline):
            unseen = kind in hidden and visit is timeline[-1]
            visit["codes"][kind] = [
                {
                    "code": (code := record.vocabularies[kind][column]),
                    "name": code_name(kind, code),
                    "read_as": None if unseen or unknown[column] else names[column],
                }
                for column in record.codes[kind][[row]].indices
            ]
    return timeline


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text)
