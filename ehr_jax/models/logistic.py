"""Fits many L2-regularised logistic regressions on one sparse design, by Newton-CG.

A block of labels shares each pass over the design, where scikit-learn makes its passes for one
label at a time. `benchmarks/logistic.py` times the two.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.special import expit, logit

Weights = Float[np.ndarray, "features labels"]
_BLOCK = 64  # Labels at a time, so that their weights stay in the processor's cache.
_NEWTON_STEPS, _CONJUGATE_STEPS = 100, 50
_TOLERANCE = 1e-3  # On the Newton decrement: about twice the log-loss that is left to gain.
_RESIDUAL_SHARE = 0.01
_TINY = np.float32(1e-12)


def fit_logistic(
    design: sparse.csr_array,
    truth: sparse.csr_array | Bool[np.ndarray, "examples labels"],
    c: float,
    mask: Bool[np.ndarray, "features labels"] | None = None,
) -> Weights:
    """The weights that minimise ½‖w‖² + c Σ log-loss, for each label.

    Args:
        design: 0/1, examples × features. The first column is all ones, and is not penalised.
        truth: Examples × labels, nonzero where the label is true. Only a block of labels at a time
            is made dense.
        c: The inverse of the penalty's strength.
        mask: The features that each label may use, if not all.
    """
    design, columns = design.astype(np.float32), sparse.csc_array(truth).astype(bool)
    weights = np.zeros((design.shape[1], truth.shape[1]), np.float32)
    if mask is None:
        mask = np.broadcast_to(True, weights.shape)
    # Labels of like frequency need like numbers of steps.
    order = np.argsort(columns.sum(axis=0), kind="stable")
    for block in np.array_split(order, -(-len(order) // _BLOCK)):
        dense = columns[:, block].toarray(order="C")
        weights[:, block] = _newton(design, dense, c, np.ascontiguousarray(mask[:, block]))
    return weights


def _newton(
    design: sparse.csr_array,
    truth: Bool[np.ndarray, "examples labels"],
    c: float,
    mask: Bool[np.ndarray, "features labels"],
) -> Weights:
    """Damped Newton's method, from intercepts at the labels' log-odds."""
    penalty = np.full((len(mask), 1), 1 / c, np.float32)
    penalty[0] = 0
    weights = np.zeros(mask.shape, np.float32)
    weights[0] = logit((truth.sum(axis=0) + 0.5) / (len(truth) + 1))
    logits = design @ weights
    for _ in range(_NEWTON_STEPS):
        p = expit(logits)
        negative_gradient = mask * (design.T @ (truth - p) - penalty * weights)
        direction = _conjugate_gradients(design, p * (1 - p), penalty, mask, negative_gradient)
        logit_change = design @ direction
        # Curvature grows at most e-fold per unit of logit, so this step always lowers the loss.
        largest_change = np.abs(logit_change).max(axis=0) + _TINY
        step_size = np.log1p(largest_change) / largest_change
        weights += step_size * direction
        logits += step_size * logit_change
        if _dots(negative_gradient, direction).max() < _TOLERANCE:
            break
    return weights


def _conjugate_gradients(
    design: sparse.csr_array,
    curvature: Float[np.ndarray, "examples labels"],
    penalty: Float[np.ndarray, "features 1"],
    mask: Bool[np.ndarray, "features labels"],
    negative_gradient: Weights,
) -> Weights:
    """Each label's approximate Newton direction, with the Hessian's diagonal as preconditioner."""
    preconditioner = mask / (design.T @ curvature + penalty + _TINY)
    solution, residual = np.zeros_like(negative_gradient), negative_gradient.copy()
    search = preconditioner * residual
    squared_norm = initial = _dots(residual, search)
    for _ in range(_CONJUGATE_STEPS):
        hessian_product = design.T @ (curvature * (design @ search)) + penalty * search
        step_size = squared_norm / (_dots(search, hessian_product) + _TINY)
        solution += step_size * search
        residual -= step_size * hessian_product
        previous, squared_norm = squared_norm, _dots(residual, preconditioner * residual)
        if (squared_norm <= _RESIDUAL_SHARE * np.maximum(initial, _TOLERANCE)).all():
            break
        search = preconditioner * residual + squared_norm / (previous + _TINY) * search
    return solution


def _dots(left: Weights, right: Weights) -> Float[np.ndarray, " labels"]:
    return np.einsum("fl,fl->l", left, right)
