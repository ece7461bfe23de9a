"""Every visit is a target and the empty set an answer: decoding, saved rows and metrics."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, jaccard_score

import ehr_jax
from csrec_jax.decoding import Sets, rules
from csrec_jax.task import MedicationTask
from ehr_jax import registry
from tests.invented import DRUGS, PAPERS, clinic
from tests.tiny import TINY

FRAME = clinic(200)
# A few visits of treated patients have no drug either, so that drugs stop and start again.
FRAME = FRAME[~(FRAME["visit_id"].str.endswith("0x1") & FRAME["code"].isin(DRUGS))]
SETS = ("truth", "recommended", "recommended_if_any")


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_registered", {})
        ehr_jax.register(TINY)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ehr_jax.train("tiny", FRAME, workdir=tmp_path_factory.mktemp("run"))


def saved(run):
    """The rows of predictions.parquet in time order, with each set and the scores as a matrix."""
    rows = pd.read_parquet(run.workdir / "predictions.parquet").sort_values("visit_id")
    found = {name: np.array([np.isin(run.labels, own) for own in rows[name]]) for name in SETS}
    pairs = zip(rows["codes"], rows["scores"], strict=True)
    return rows, found | {"scores": np.array([own[codes.argsort()] for codes, own in pairs])}


def mean_jaccard(rows, truth, chosen, counted):
    patients = rows["patient_id"].to_numpy()
    visits = (counted & (patients == name) for name in np.unique(patients[counted]))
    options = {"average": "samples", "zero_division": 1}
    return np.mean([jaccard_score(truth[own], chosen[own], **options) for own in visits])


def visits_of_test_patients(run):
    split = pd.read_parquet(run.workdir / "split.parquet")
    return FRAME[FRAME["patient_id"].isin(split.query("split == 'test'")["patient_id"])]


def test_the_predictions_have_a_row_for_every_visit_and_both_sets(run):
    (rows, found), given = saved(run), visits_of_test_patients(run)
    expected = given.groupby("visit_id")["code"].agg(lambda codes: {*codes} & {*DRUGS})
    assert list(rows["visit_id"]) == list(expected.index)
    assert [{*own} for own in rows["truth"]] == [{d[:5] for d in own} for own in expected]
    assert not found["recommended"].any(axis=1).all()
    assert found["recommended_if_any"].any(axis=1).all()


def test_the_metrics_follow_from_the_predictions(run):
    rows, found = saved(run)
    truth, chosen, scores = found["truth"], found["recommended"], found["scores"].round(4)
    later, treated = rows["patient_id"].duplicated().to_numpy(), truth.any(axis=1)
    previous = np.roll(truth, 1, axis=0)
    new, current = later[:, None] & ~previous, later[:, None] & previous
    expected = {
        "jaccard_all_visits": mean_jaccard(rows, truth, chosen, later | True),
        "jaccard_later_visits": mean_jaccard(rows, truth, chosen, later),
        "jaccard": mean_jaccard(rows, truth, found["recommended_if_any"], treated),
        "recommended_when_none": chosen[~treated].any(axis=1).mean(),
        "start_ap": average_precision_score(truth[new], scores[new]),
        "stop_ap": average_precision_score(~truth[current], -scores[current]),
    }
    assert all(0 < value < 1 for value in expected.values())
    assert run.scores["mean"][list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
    repeated = mean_jaccard(rows, truth, previous, later)
    assert run.scores["repeat"]["jaccard_later_visits"] == pytest.approx(repeated)


def test_repeat_repeats_an_empty_set(tmp_path):
    rows, found = saved(ehr_jax.train("repeat", FRAME, task="medication", workdir=tmp_path))
    later = rows["patient_id"].duplicated().to_numpy()
    previous = np.roll(found["truth"], 1, axis=0)[later]
    assert not previous.any(axis=1).all()
    np.testing.assert_array_equal(found["recommended"][later], previous)
    assert found["recommended_if_any"].any(axis=1).all()


def test_each_protocol_picks_the_epoch_by_its_own_jaccard(run, tmp_path):
    papers = ehr_jax.train("tiny", FRAME, workdir=tmp_path, settings=PAPERS)
    assert list(run.metrics["validation"]) == ["jaccard_all_visits"]
    assert list(papers.metrics["validation"]) == ["jaccard"]
    assert papers.metrics["cohort"]["split"] != run.metrics["cohort"]["split"]


@pytest.mark.parametrize("seed", range(3))
def test_the_decoded_sets_have_the_best_expected_jaccard_of_all_sets(seed):
    scores = np.random.default_rng(seed).beta(0.5, 3, (100, 6))
    sets = np.array([*itertools.product([False, True], repeat=6)])
    jaccards = [[(a & b).sum() / (a | b).sum() if (a | b).any() else 1 for b in sets] for a in sets]
    expected = np.where(sets, scores[:, None], 1 - scores[:, None]).prod(axis=2) @ jaccards
    np.testing.assert_array_equal(Sets(scores).if_any(None), sets[1 + expected[:, 1:].argmax(1)])
    for weight in 0.6, 1, 2:
        best = sets[(expected * np.where(sets.any(axis=1), 1, weight)).argmax(axis=1)]
        assert 0 < best.any(axis=1).mean() < 1
        np.testing.assert_array_equal(Sets(scores).recommended(None, weight), best)


def test_under_no_rule_is_the_set_for_a_visit_with_a_drug_empty():
    sets = Sets(np.array([[0.0, 0.0, 0.0], [0.001, 0.01, 0.002], [0.9, 0.2, 0.6]]))
    assert all(sets.if_any(threshold).any(axis=1).all() for threshold, _ in rules("auto"))
    np.testing.assert_array_equal(sets.if_any(0.5), [[1, 0, 0], [0, 1, 0], [1, 0, 1]])
    np.testing.assert_array_equal(sets.recommended(0.5, 0), [[0, 0, 0], [0, 0, 0], [1, 0, 1]])


def test_of_rules_that_score_alike_the_one_that_treats_fewest_is_chosen():
    candidates = rules("threshold")
    qualities = np.zeros((3, len(candidates)))
    # The rows are the Jaccard on all visits, that on visits with a drug, and the visits treated.
    qualities[:, :3] = [[1000, 999, 900], [1, 2, 3], [80, 70, 10]]
    decoder = MedicationTask().best_decoder("threshold", qualities)
    assert decoder["threshold"] == candidates[1][0]
    assert decoder["threshold_if_any"] == candidates[2][0]


def test_repeat_on_the_real_survey(open_data, tmp_path):
    source = ehr_jax.Source("meps", str(open_data / "meps"))
    run = ehr_jax.train("repeat", source, task="medication", workdir=tmp_path)
    assert (run.metrics["cohort"]["patients"], len(run.labels)) == (10_502, 16)
    jaccards = run.scores.loc[["jaccard_all_visits", "jaccard_later_visits", "jaccard"]]
    for column in "mean", "repeat":
        assert list(jaccards[column]) == pytest.approx([0.535, 0.764, 0.557], abs=5e-4)
