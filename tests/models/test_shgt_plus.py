import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ehr_jax
from ehr_jax.batching.features import traits
from shgt_jax.task import every_prefix
from tests.invented import DIAGNOSES, Untrained, events, hospital

SMALL = {"width": 8}


def test_recurrence_and_traits_by_worked_value():
    stays = [
        ("2000-01-01", ["311", "496"]),
        ("2000-12-31", ["496", "311"]),
        ("2001-01-30", ["496"]),
    ]
    stays.append(("2002-01-01", ["486"]))
    frame = events(*[(p, f"{p}{i}", *stay) for p in "abc" for i, stay in enumerate(stays)])
    frame = frame.assign(rank=frame.groupby("visit_id").cumcount() + 1, age=70, sex="F")
    case = Untrained("shgt_plus", frame)
    own = case.batch.parts["own"]
    assert list(own.labels[own.examples == 0]) == [0, 2]
    month, year = (np.exp(-30 / days) + np.exp(-395 / days) for days in (30, 365))
    of_311 = [0, 1, 1, 0.7 + 0.49, 2, 2 / 3, month, year, 0, -0.25 * 0.7 + 0.25 * 0.49]
    np.testing.assert_allclose(np.sinh(own.recurrence[0]), of_311, atol=1e-6)
    expected = [0.5, 1, np.log(3), np.log(31) / np.log(366), np.log(396) / np.log(366)]
    np.testing.assert_allclose(traits(case.examples.inputs)[2], expected, rtol=1e-6)


def test_merged_unranked_codes_have_no_prominence():
    frame = pd.concat([hospital(5), events(("p0", "v0x0", "2000-01-15", ["icd10:I10"]))])
    assert not Untrained("shgt_plus", frame).batch.parts["prominence"]["diagnosis"].any()


def test_without_traits_times_change_nothing():
    frames = hospital(5), hospital(5).replace({"2000-01-15": "2001-01-14"})
    logits = [Untrained("shgt_plus", f, variant="no_traits").output().logits for f in frames]
    np.testing.assert_array_equal(*logits)


def test_every_prefix_predicts_the_visit_after_it():
    case = Untrained("shgt_plus")
    lessons, visits = every_prefix(case.examples), case.cohort.visits
    later = visits.position > 0
    assert list(lessons.visit_ids) == list(visits.visit_ids[later])
    assert list(lessons.inputs.visit_ids[lessons.rows]) == list(
        visits.visit_ids[np.roll(later, -1)]
    )
    np.testing.assert_array_equal(lessons.truth, visits.codes["diagnosis"][later].toarray() > 0)


def test_the_gate_moves_a_patients_own_codes_alone():
    case = Untrained("shgt_plus")
    before = np.array(case.output().logits)
    case.params["head"]["gate"]["Dense_4"]["bias"] += 1
    own = [case.examples.inputs.of_patients(np.array([p])) for p in case.patients]
    had = [visits.codes["diagnosis"].sum(axis=0) > 0 for visits in own]
    np.testing.assert_allclose(case.output().logits - before, had, atol=1e-5)


def test_a_very_long_history_is_scored_whole():
    visit = hospital(1).query("visit_id == 'v0x0'").assign(patient_id="long")
    long = [visit.assign(visit_id=f"w{i}", time=f"{1900 + i}-01-01") for i in range(120)]
    case = Untrained("shgt_plus", pd.concat([hospital(20), *long]))
    assert case.examples.inputs.lengths.max() >= 119
    np.testing.assert_allclose(case.scores(case.examples), expit(case.output().logits), atol=5e-3)


@pytest.fixture(scope="module")
def on_noise(tmp_path_factory):
    """Default settings, on visits that are independent of the patient."""
    rng, weights = np.random.default_rng(0), 1 / np.arange(2, len(DIAGNOSES) + 2)
    visits = [
        (
            p,
            f"{p}x{i}",
            f"{2000 + i}-01-01",
            rng.choice(DIAGNOSES, 4, False, weights / sum(weights)),
        )
        for p in range(1500)
        for i in range(3)
    ]
    return ehr_jax.train("shgt_plus", events(*visits), workdir=tmp_path_factory.mktemp("run"))


def test_it_does_not_copy_where_history_says_nothing(on_noise):
    recall = on_noise.scores.loc["recall_at_10"]
    assert recall["mean"] > recall["frequency"] - 0.02 > recall["repeat"]


def test_calibration_takes_the_rarity_lift_off(on_noise):
    table = on_noise.predict(hospital(40), top_k=30)
    stated = table.groupby("code")["probability"].mean()[list(on_noise.labels)]
    slope = np.polyfit(np.log(on_noise.checkpoint.frequency), np.log(stated), 1)[0]
    assert slope == pytest.approx(1, abs=0.1)


def test_details_that_training_never_saw_change_nothing(on_noise):
    plain = hospital(3)
    detailed = plain.assign(age=90, sex="M", rank=plain.groupby("visit_id").cumcount() + 1)
    pd.testing.assert_frame_equal(on_noise.predict(detailed), on_noise.predict(plain))
