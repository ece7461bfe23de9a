"""The linear model under `gbdt`: a ridge regression for each label, around its frequency."""

import numpy as np
import scipy
from scipy import sparse

_PRIOR_EXAMPLES = 10  # A label's persistence starts as this many examples at the mean of all.


def fit_ridge(
    design: sparse.csr_array, truth: sparse.csr_array, in_history: sparse.csr_array, penalty: float
) -> dict[str, np.ndarray]:
    """Fits a ridge regression to each label, centred on the label's frequency.

    Args:
        design: Examples × inputs.
        truth: 0/1, examples × labels.
        in_history: Likewise, for the labels in each example's history.
        penalty: The strength of the L2 penalty.

    Returns:
        The `weights`, each label's `frequency`, and its `persistence`, which is its smoothed
        frequency among the examples that have it in their history.
    """
    frequency = truth.sum(axis=0) / max(design.shape[0], 1)
    gram = (design.T @ design).toarray() + penalty * np.eye(design.shape[1], dtype=np.float32)
    moments = (design.T @ truth).toarray() - np.outer(design.sum(axis=0), frequency)
    recurring = in_history * truth
    mean_persistence = recurring.sum() / max(in_history.sum(), 1)
    fitted = {
        "frequency": frequency,
        "weights": scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), moments),
        "persistence": (recurring.sum(axis=0) + _PRIOR_EXAMPLES * mean_persistence)
        / (in_history.sum(axis=0) + _PRIOR_EXAMPLES),
    }
    return {name: array.astype(np.float32) for name, array in fitted.items()}
