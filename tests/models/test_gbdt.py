import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge

import ehr_jax
from ehr_jax.layers import forest
from ehr_jax.models.boosting import export
from ehr_jax.models.ridge import fit_ridge
from tests.invented import events

SMALL = {"trees": 40, "leaves": 6, "shrinkage": 0.3, "ridge": 3}


@pytest.fixture
def fitted():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 4)).astype(np.float32)
    # Neighbouring floats, whose midpoint no float32 holds.
    rows[:, 0] = np.where(rows[:, 0] > 0, np.float32(1 + 2**-23), np.float32(1 + 2**-22))
    outcome = (rows[:, 0] > 1 + 2**-23) ^ (rows[:, 1] * rows[:, 2] > 0.3)
    booster = HistGradientBoostingClassifier(max_iter=12, max_leaf_nodes=9, max_depth=forest.DEPTH)
    return booster.fit(rows, outcome), rows


def test_exported_trees_give_scikit_learns_logits(fitted):
    booster, rows = fitted
    arrays = export(booster.set_params(max_iter=15))  # As if it had stopped early.
    found = jax.jit(forest.forest_logits)(arrays, rows)
    np.testing.assert_allclose(found, booster.decision_function(rows), atol=1e-5)


def test_trees_fitted_on_one_class_give_scikit_learns_logits(fitted):
    booster, rows = fitted
    booster.fit(rows, np.zeros(len(rows), bool))
    found = jax.jit(forest.forest_logits)(export(booster), rows)
    np.testing.assert_allclose(found, booster.decision_function(rows), atol=1e-5)


def test_linear_score_is_a_ridge_regression_around_the_frequency():
    rng = np.random.default_rng(0)
    rows, truth = rng.random((50, 6)), (rng.random((50, 3)) < 0.3) * 1.0
    fitted = fit_ridge(*map(sparse.csr_array, (rows, truth, truth)), penalty=2.0)
    oracle = Ridge(2.0, fit_intercept=False).fit(rows, truth - truth.mean(axis=0))
    np.testing.assert_allclose(fitted["weights"], oracle.coef_.T, atol=1e-5)
    np.testing.assert_allclose(fitted["persistence"], 1)


def test_a_lone_drug_that_is_always_given_is_likely(tmp_path):
    visits = [
        (p, f"{p}x{i}", f"200{i}-01-01", ["4019", "C07AB02"]) for p in range(9) for i in (0, 1)
    ]
    run = ehr_jax.train(
        "gbdt", events(*visits), task="medication", workdir=tmp_path, settings=SMALL
    )
    assert pd.read_parquet(run.workdir / "predictions.parquet")["scores"].str[0].min() > 0.99
