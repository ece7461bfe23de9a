"""Logistic regression against scikit-learn, from features that are built here by hand."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ehr_jax.models.logistic import fit_logistic
from tests.invented import Untrained, hospital

SMALL = {}


def bags(examples, kinds, *, history):
    inputs = examples.inputs
    codes = np.hstack([inputs.codes[kind].toarray() for kind in kinds]) != 0
    firsts = examples.rows - inputs.position[examples.rows] if history else examples.rows
    windows = zip(firsts, examples.rows, strict=True)
    return np.array([codes[first : last + 1].any(axis=0) for first, last in windows], float)


def reference(features, truth, c):
    return LogisticRegression(alpha=1 / c, solver="newton-cholesky", tol=1e-8).fit(features, truth)


@pytest.mark.parametrize(
    ("task", "kinds", "history"),
    [
        ("medication", ["diagnosis", "procedure"], False),
        ("diagnosis", ["diagnosis", "procedure", "medication"], True),
    ],
)
def test_equals_scikit_learn(task, kinds, history):
    case = Untrained(f"{task}.lr", hospital(40), c=0.5)
    features, truth = bags(case.examples, kinds, history=history), case.examples.truth
    varying = np.flatnonzero(truth.std(axis=0))[:8]
    expected = [
        reference(features, truth[:, i], 0.5).predict_proba(features)[:, 1] for i in varying
    ]
    np.testing.assert_allclose(expit(case.output().logits)[:, varying].T, expected, atol=2e-3)


@pytest.mark.parametrize("form", [np.asarray, lambda truth: sparse.csr_array(3 * truth)])
def test_solver_on_many_labels_some_constant_or_separable(form):
    rng = np.random.default_rng(0)
    features = rng.random((300, 20)) < 0.2
    truth = rng.random((300, 70)) < rng.uniform(0.03, 0.6, 70)
    truth[:, 0], truth[:, 1], truth[:, 2] = False, True, features[:, 3]
    design = sparse.csr_array(np.c_[np.ones(300), features])
    weights = fit_logistic(design, form(truth), 100.0)
    np.testing.assert_allclose(expit(design @ weights[:, :2]), truth[:, :2], atol=1e-4)
    for label in 2, 3, 69:
        expected = reference(features, truth[:, label], 100.0).predict_proba(features)[:, 1]
        np.testing.assert_allclose(expit(design @ weights[:, label]), expected, atol=2e-3)
