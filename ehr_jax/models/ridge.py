"""The linear model under `gbdt`: a ridge regression for each label, around its frequency."""

import numpy as np
import scipy
from scipy import sparse

_PRIOR_EXAMPLES = 10  # A label's persistence starts as this many examples of the usual one.


def fit_ridge(
    design: sparse.csr_array, truth: sparse.csr_array, had: sparse.csr_array, penalty: float
) -> dict[str, np.ndarray]:
    """The `weights`, each label's `frequency`, and its `persistence`: that among those who had it.

    Args:
        design: Examples × inputs.
        truth: 0/1, examples × labels.
        had: Likewise, for the labels in each example's history.
    """
    frequency = truth.sum(axis=0) / max(design.shape[0], 1)
    gram = (design.T @ design).toarray() + penalty * np.eye(design.shape[1], dtype=np.float32)
    moments = (design.T @ truth).toarray() - np.outer(design.sum(axis=0), frequency)
    kept = had * truth
    usual = kept.sum() / max(had.sum(), 1)
    fitted = {
        "frequency": frequency,
        "weights": scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), moments),
        "persistence": (kept.sum(axis=0) + _PRIOR_EXAMPLES * usual)
        / (had.sum(axis=0) + _PRIOR_EXAMPLES),
    }
    return {name: array.astype(np.float32) for name, array in fitted.items()}
