"""One patient's predictions with their causes."""

from typing import NamedTuple

import pandas as pd

from ehr_jax.prediction import occlusion, page
from ehr_jax.prediction.patients import NewPatients
from ehr_jax.prediction.predictor import Predictor


class Explanation(NamedTuple):
    """One patient's predictions, the effect of each cause on each, and both as an HTML page."""

    patient_id: str
    predictions: pd.DataFrame
    causes: pd.DataFrame
    html: str


def explain(
    predictor: Predictor, patient: NewPatients, predictions: pd.DataFrame, raw: bool
) -> Explanation:
    """Explains the predictions that the predictor made for this one patient."""
    codes = predictions["code"]
    causes = occlusion.effects(predictor, patient.visits, [*codes.dropna()], raw)
    predictions = predictions.assign(because=[occlusion.reasons(causes, code) for code in codes])
    html = page.render(predictor, patient, predictions, causes)
    return Explanation(str(patient.visits.patient_ids[0]), predictions, causes, html)
