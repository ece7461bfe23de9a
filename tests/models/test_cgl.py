"""CGL against a twin with dense graphs."""

import numpy as np
from scipy.special import expit

from shgt_jax.baselines.cgl import collaborative_graphs
from tests.invented import cohort_of, config_for, events
from tests.models.history_twins import assert_logits, attentive_gru, histories, shares, untrained
from tests.models.plain import dense, normalize

SMALL = {"width": 32, "patient_width": 4, "state_width": 24, "dropout": 0.0, "averaging": 0.0}


def test_equals_numpy_twin():
    case, p = untrained("cgl")
    g, ever = p["graph"], np.zeros((len(case.examples), len(case.examples.labels)))
    for patient, history in enumerate(histories(case)):
        ever[patient, [code for codes in history for code in codes]] = 1
    omega = shares(expit(g["slope"] * case.priors["kinship"] + g["offset"]))

    def transform(name, x):
        return np.maximum(normalize(g[name]["norm"], dense(g[name]["map"], x), 1e-3, axis=0), 0)

    def collaborate(layer, codes, patients):
        from_patients = shares(ever.T) @ dense(g[f"to_codes_{layer}"], patients)
        return transform(f"codes_{layer}", codes + from_patients + omega @ codes)

    codes = np.hstack([g["nodes"][level] for level in case.priors["tree"]["paths"].T])
    informed = g["patients"] + shares(ever) @ dense(g["to_patients"], codes)
    codes = collaborate(2, collaborate(1, codes, g["patients"]), transform("patients_1", informed))
    patients = [
        attentive_gru(p["history"], [codes[own].sum(axis=0) / max(len(own), 1) for own in history])
        for history in histories(case)
    ]
    assert_logits(case, dense(p["output"], np.array(patients)))


def test_kinship_counts_the_shared_levels_of_codes_that_meet_in_a_history():
    codes = ["4280", "42822", "42731", "4019", "496", "311"]
    visits = ("a", "2000-01-01", codes[:5]), ("b", "2001-01-01", codes)
    frame = events(*((i, f"{i}{name}", *rest) for i in range(10) for name, *rest in visits))
    config = config_for("cgl")
    examples = config.spec.task.examples(cohort_of(frame, config.cohort))
    places = [examples.labels.index(f"icd9:{code}") for code in codes]
    kinship = collaborative_graphs(examples, None, None)["kinship"]
    assert list(kinship[places[0], places]) == [0, 4, 3, 2, 1, 0]
