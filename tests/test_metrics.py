import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression

from csrec_jax.metrics import ddi_rate, drug_pairs, patient_shares
from ehr_jax.metrics import labels as metrics
from ehr_jax.metrics.calibration import BestLabels, Calibration, platt
from shgt_jax.metrics import recall, weighted_f1


@pytest.fixture(params=range(5))
def case(request):
    """Scores with many ties, and at least one true label per row."""
    rng = np.random.default_rng(request.param)
    truth = rng.random((40, 14)) < 0.25
    truth[np.arange(40), rng.integers(13, size=40)] = True
    scores = rng.random(truth.shape).round(1)
    scores[0] = 0.1
    return truth, scores


def plain_top(scores, counts):
    chosen = np.zeros(scores.shape, bool)
    for row, count in enumerate(np.broadcast_to(counts, len(scores))):
        chosen[row, sorted(range(scores.shape[1]), key=lambda i: -scores[row, i])[:count]] = True
    return chosen


def test_set_metrics_equal_scikit_learn(case):
    truth, scores = case
    chosen = scores > 0.7
    options = {"average": "samples", "zero_division": 0}
    expected = oracle.jaccard_score(truth, chosen, **options)
    assert metrics.jaccard(truth, chosen).mean() == pytest.approx(expected)
    expected = oracle.f1_score(truth, chosen, **options)
    assert metrics.f1(truth, chosen).mean() == pytest.approx(expected)


def test_average_precision_equals_scikit_learn(case):
    expected = [oracle.average_precision_score(*row) for row in zip(*case, strict=True)]
    np.testing.assert_allclose(metrics.average_precision(*case), expected)


def test_weighted_f1_equals_scikit_learn(case):
    truth, scores = case
    chosen = plain_top(scores, truth.sum(axis=1))
    expected = oracle.f1_score(truth, chosen, average="weighted", zero_division=0)
    assert weighted_f1(truth, scores)(np.ones((1, 40))).item() == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 3, 20])
def test_recall_at_k_equals_scikit_learn(case, k):
    truth, scores = case
    expected = oracle.recall_score(truth, plain_top(scores, k), average="samples")
    assert recall(truth, metrics.top(scores, k)).mean() == pytest.approx(expected)


def test_patients_weigh_equally():
    shares = patient_shares(np.array([0, 0, 0, 4]), np.array([True, False, True, True]))
    np.testing.assert_allclose(shares, [0.5, 0, 0.5, 1])


def test_ddi_rate_indexes_drugs_not_list_positions():
    interacting = np.zeros((4, 4), bool)
    interacting[0, 1] = interacting[1, 0] = True
    chosen = np.array([[0, 0, 1, 1], [1, 1, 1, 0], [1, 0, 0, 0]], bool)
    rate = ddi_rate(*drug_pairs(chosen, interacting))
    np.testing.assert_allclose(rate(np.vstack([np.ones(3), np.eye(3)])), [1 / 4, 0, 1 / 3, 0])


def test_calibration_error_by_worked_value():
    scores, truth = np.array([[0.95, 0.12], [0.91, 0.18]]), np.array([[1, 0], [0, 0]], bool)
    assert BestLabels.of(truth, scores).error == pytest.approx((0.86 + 0.30) / 4)


def test_platt_scaling_equals_logistic_regression():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3000, 10))
    truth, scores = rng.random(logits.shape) < expit(0.5 * logits - 1), expit(logits)
    plain = LogisticRegression(alpha=1e-6).fit(logits.reshape(-1, 1), truth.ravel())
    fitted = platt(BestLabels.of(truth, scores))
    assert fitted == pytest.approx((plain.coef_.item(), plain.intercept_.item()), abs=2e-3)
    calibrated = Calibration(*fitted)(scores)
    assert BestLabels.of(truth, calibrated).error < 0.01 < BestLabels.of(truth, scores).error
