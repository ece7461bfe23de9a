"""Shortcuts of published code that leak. They exist so that the protocol study can measure them."""

import dataclasses

import numpy as np

from ehr_jax.cohort.build import Cohort

ID_ORDER, ALL_PRIORS = "visits ordered by id", "priors from all splits"
LEAKS = (ID_ORDER, ALL_PRIORS)


def warning(leak: str) -> str:
    """What must be said beside the scores of a run that took this shortcut."""
    return f"LEAKY ({leak}): this run saw held-out or later data, so its scores are not valid."


def ordered_by_id(cohort: Cohort) -> Cohort:
    """The cohort with visits in order of id. MIMIC's are random, so histories see the future."""
    visits = cohort.visits
    order = np.lexsort((visits.visit_ids, np.strings.str_len(visits.visit_ids), visits.patient))
    return dataclasses.replace(
        cohort,
        visits=visits.take(order),
        record=cohort.record.take(order),
        eligible=cohort.eligible[order],
        true_diagnoses=cohort.true_diagnoses[order],
    )
