"""A self-contained HTML page about one patient. It is given nothing of any other."""

import functools
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from ehr_jax.prediction.occlusion import DETAILED_VISITS, WHOLE_VISIT
from ehr_jax.prediction.output import NOTICE
from ehr_jax.prediction.patients import Patients
from ehr_jax.prediction.predictor import Predictor
from ehr_jax.readers.records import KINDS
from ehr_jax.terminology.names import code_name

_CAUSES_SHOWN = 6


def render(
    predictor: Predictor, patient: Patients, predictions: pd.DataFrame, explanation: pd.DataFrame
) -> str:
    config = predictor.run.config
    answers = predictions.dropna(subset="code").to_dict("records")
    for answer in answers:
        own = explanation[explanation["code"] == answer["code"]]
        own = own.sort_values("effect", key=np.abs, ascending=False, kind="stable")
        whole = own["kind"] == WHOLE_VISIT
        answer["visits"] = own[whole].head(_CAUSES_SHOWN).to_dict("records")
        answer["causes"] = own[~whole].head(_CAUSES_SHOWN).to_dict("records")
        answer["scale"] = max(own["effect"].abs().max(), 1e-9)
    question = predictor.questions(patient.visits)
    return _template().render(
        patient_id=patient.visits.patient_ids[0],
        config=config,
        seeds=[config.seeds[place] for place in predictor.seeds],
        answers=answers,
        timeline=_timeline(patient),
        heatmaps=predictor.engine.heatmaps(question, predictor.seeds) if answers else [],
        detailed_visits=DETAILED_VISITS,
        notice=NOTICE,
    )


def _timeline(patient: Patients) -> list[dict]:
    source = patient.source
    timeline = [
        {"id": visit, "date": str(time.astype("datetime64[D]")), "codes": {}}
        for visit, time in zip(source.visit_ids, source.times, strict=True)
    ]
    for kind in KINDS:
        unknown, names = patient.unknown(kind), patient.names[kind]
        for row, visit in enumerate(timeline):
            visit["codes"][kind] = [
                {
                    "code": (code := source.vocabularies[kind][column]),
                    "name": code_name(kind, code),
                    "read_as": None if unknown[column] else names[column],
                }
                for column in source.codes[kind][[row]].indices
            ]
    return timeline


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text)
