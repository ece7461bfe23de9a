"""Fits scikit-learn's boosted trees and copies them into arrays, so that a run needs no pickle."""

import numpy as np
from jaxtyping import Bool, Float
lazy import treelite
lazy from sklearn.ensemble import HistGradientBoostingClassifier

from ehr_jax.layers.forest import DEPTH

Features = Float[np.ndarray, "rows features"]


def fit_forest(
    rows: Features,
    outcomes: Bool[np.ndarray, " rows"],
    *,
    trees: int,
    leaves: int,
    shrinkage: float,
    seed: int,
) -> dict[str, np.ndarray]:
    """Fits gradient-boosted trees to binary outcomes, and returns them as `export` does."""
    booster = HistGradientBoostingClassifier(
        learning_rate=shrinkage,
        max_iter=trees,
        max_leaf_nodes=leaves,
        max_depth=DEPTH,
        min_samples_leaf=int(np.clip(len(outcomes) // 200, 5, 200)),
        l2_regularization=10.0,
        max_features=0.5,
        early_stopping=bool(min(outcomes.sum(), (~outcomes).sum()) >= 20),
        n_iter_no_change=20,
        random_state=seed,
    ).fit(rows, outcomes)
    forest = export(booster)
    if outcomes.all():  # scikit-learn takes a lone class for the negative one.
        forest["values"] *= -1
    return forest


def export(booster: HistGradientBoostingClassifier) -> dict[str, np.ndarray]:
    """A fitted classifier's trees, read by Treelite, as the arrays that `forest_logits` takes.

    They are padded to the largest size that the settings allow, so that all seeds' shapes agree.
    """
    shape = booster.max_iter, 2 * booster.max_leaf_nodes - 1
    features, children = np.zeros(shape, np.int32), np.zeros((*shape, 2), np.int32)
    thresholds, values = np.zeros(shape), np.zeros(shape, np.float32)
    if len(booster.classes_) == 1:  # The logit is a constant, and Treelite refuses the model.
        values[0] += booster.decision_function(np.zeros((1, booster.n_features_in_))).item()
    else:
        model = treelite.sklearn.import_model(booster)
        for tree in range(model.num_tree):
            field = model.get_tree_accessor(tree).get_field
            nodes = np.arange(len(is_leaf := field("cleft") < 0))
            children[tree, nodes] = np.where(is_leaf, nodes, [field("cleft"), field("cright")]).T
            features[tree, nodes] = np.where(is_leaf, 0, field("split_index"))
            thresholds[tree, nodes], values[tree, nodes] = field("threshold"), field("leaf_value")
        values[0] += float(model.get_header_accessor().get_field("base_scores")[0])
    # Rounded down, a threshold splits float32 values just as it did.
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
    return {"features": features, "thresholds": rounded, "children": children, "values": values}
