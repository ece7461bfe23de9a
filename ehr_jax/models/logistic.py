"""Many L2-regularised logistic regressions on one sparse design, solved side by side."""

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
    truth: Bool[np.ndarray, "examples labels"],
    c: float,
    reads: Bool[np.ndarray, "features labels"] | None = None,
) -> Weights:
    """Minimises ½‖w‖² + c Σ log-loss for each label.

    Args:
        design: 0/1, examples × features. The first column is all ones, and is not penalised.
        reads: The features that each label may use, if not all.
    """
    design = design.astype(np.float32)
    if reads is None:
        reads = np.ones((design.shape[1], truth.shape[1]), bool)
    # Labels of like frequency need like numbers of steps.
    order = np.argsort(truth.sum(axis=0), kind="stable")
    weights = np.zeros(reads.shape, np.float32)
    for block in np.array_split(order, -(-len(order) // _BLOCK)):
        weights[:, block] = _newton(design, truth.take(block, 1), c, reads.take(block, 1))
    return weights


def _newton(design: sparse.csr_array, truth: np.ndarray, c: float, reads: np.ndarray) -> Weights:
    penalty = np.full((len(reads), 1), 1 / c, np.float32)
    penalty[0] = 0
    weights = np.zeros(reads.shape, np.float32)
    weights[0] = logit((truth.sum(axis=0) + 0.5) / (len(truth) + 1))
    logits = design @ weights
    for _ in range(_NEWTON_STEPS):
        p = expit(logits)
        downhill = reads * (design.T @ (truth - p) - penalty * weights)
        direction = _solve(design, p * (1 - p), penalty, reads, downhill)
        shift = design @ direction
        # Curvature grows at most e-fold per unit of logit, so this length always lowers the loss.
        reach = np.abs(shift).max(axis=0) + _TINY
        length = np.log1p(reach) / reach
        weights += length * direction
        logits += length * shift
        if _dots(downhill, direction).max() < _TOLERANCE:
            break
    return weights


def _solve(
    design: sparse.csr_array,
    curvature: Float[np.ndarray, "examples labels"],
    penalty: Float[np.ndarray, "features 1"],
    reads: np.ndarray,
    downhill: Weights,
) -> Weights:
    """Each label's Newton direction, roughly, by conjugate gradients scaled by the diagonal."""
    scale = reads / (design.T @ curvature + penalty + _TINY)
    solution, residual, search = np.zeros_like(downhill), downhill.copy(), scale * downhill
    size = start = _dots(residual, search)
    for _ in range(_CONJUGATE_STEPS):
        bent = design.T @ (curvature * (design @ search)) + penalty * search
        length = size / (_dots(search, bent) + _TINY)
        solution += length * search
        residual -= length * bent
        before, size = size, _dots(residual, scale * residual)
        if (size <= _RESIDUAL_SHARE * np.maximum(start, _TOLERANCE)).all():
            break
        search = scale * residual + size / (before + _TINY) * search
    return solution


def _dots(left: Weights, right: Weights) -> Float[np.ndarray, " labels"]:
    return np.einsum("fl,fl->l", left, right)
