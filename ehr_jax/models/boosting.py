"""Fits scikit-learn's boosted trees and copies them into arrays, so that a run needs no pickle."""

from importlib.metadata import version
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ehr_jax.errors import UserError
from ehr_jax.layers import hardware
from ehr_jax.layers.forest import DEPTH, forest_logits

Features = Float[np.ndarray, "rows features"]
_CHECKED_ROWS = 1000


def fit_forest(
    rows: Features,
    present: Bool[np.ndarray, " rows"],
    *,
    trees: int,
    leaves: int,
    shrinkage: float,
    seed: int,
) -> dict[str, np.ndarray]:
    from sklearn.ensemble import HistGradientBoostingClassifier  # Predicting need not wait for it.

    booster = HistGradientBoostingClassifier(
        learning_rate=shrinkage,
        max_iter=trees,
        max_leaf_nodes=leaves,
        max_depth=DEPTH,
        min_samples_leaf=int(np.clip(len(present) // 200, 5, 200)),
        l2_regularization=10.0,
        max_features=0.5,
        early_stopping=bool(min(present.sum(), (~present).sum()) >= 20),
        n_iter_no_change=20,
        random_state=seed,
    ).fit(rows, present)
    forest = export(booster, rows[:: -(-len(rows) // _CHECKED_ROWS)])
    if present.all():  # scikit-learn takes a lone class for the negative one.
        forest["values"] *= -1
    return forest


def export(booster: Any, rows: Features) -> dict[str, np.ndarray]:
    """scikit-learn has no public view of the trees, so the copy must give its logits on `rows`."""
    unreadable = UserError(
        f"gbdt cannot read the trees of scikit-learn {version('scikit-learn')}. "
        "Install a release that it is tested with: pip install 'scikit-learn==1.9.*'"
    )
    try:
        forest = _private_trees(booster)
    except (AttributeError, TypeError, ValueError) as error:
        raise unreadable from error
    logits = hardware.jit(forest_logits)(forest, rows)
    if not np.allclose(logits, booster.decision_function(rows), atol=1e-3):
        raise unreadable
    return forest


def _private_trees(booster: Any) -> dict[str, np.ndarray]:
    """Padded to the largest size that the settings allow, so that all seeds' shapes agree."""
    shape = booster.max_iter, 2 * booster.max_leaf_nodes - 1
    features, children = np.zeros(shape, np.int32), np.zeros((*shape, 2), np.int32)
    thresholds, values = np.zeros(shape), np.zeros(shape, np.float32)
    for tree, (predictor,) in enumerate(booster._predictors):
        nodes, used = predictor.nodes, np.s_[tree, : len(predictor.nodes)]
        own = np.arange(len(nodes))
        children[used] = np.where(nodes["is_leaf"], own, [nodes["left"], nodes["right"]]).T
        features[used], thresholds[used] = nodes["feature_idx"], nodes["num_threshold"]
        values[used] = nodes["value"]
    values[0] += booster._baseline_prediction.item()
    # Rounded down, a threshold splits float32 values just as it did.
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
    return {"features": features, "thresholds": rounded, "children": children, "values": values}
