"""The best set of drugs in which no two conflict: a maximum-weight independent set."""

import numpy as np
import scipy
from jaxtyping import Bool, Float

# A drug right at the threshold is still wanted.
_TIE_BREAK = 1e-6
# Branching takes time exponential in the drugs that clash. Beyond this, a solver is the quicker.
_MOST_TO_BRANCH = 16


def best_sets(
    margins: Float[np.ndarray, "examples labels"],
    candidates: Bool[np.ndarray, "examples labels"],
    conflicts: Bool[np.ndarray, "labels labels"],
) -> Bool[np.ndarray, "examples labels"]:
    """What `best_set` gives for each example. No candidate's margin may be negative."""
    edges = conflicts.astype(np.float32)
    clashing = (candidates & (candidates @ edges > 0)).sum(axis=1)
    chosen = candidates.copy()
    few = np.flatnonzero((clashing > 0) & (clashing <= _MOST_TO_BRANCH))
    chosen[few] = _branch(margins[few].astype(float) + _TIE_BREAK, candidates[few], edges)
    for example in np.flatnonzero(clashing > _MOST_TO_BRANCH):
        chosen[example] = best_set(margins[example], candidates[example], conflicts)
    return chosen


def best_set(
    margins: Float[np.ndarray, " labels"],
    candidates: Bool[np.ndarray, " labels"],
    conflicts: Bool[np.ndarray, "labels labels"],
) -> Bool[np.ndarray, " labels"]:
    """The candidates with the greatest total margin among which no pair conflicts."""
    places = np.flatnonzero(candidates)
    first, second = np.nonzero(np.triu(conflicts[np.ix_(places, places)]))
    one_hot = np.eye(len(places))
    solution = scipy.optimize.milp(
        -_TIE_BREAK - margins[places].astype(float),
        integrality=1,
        bounds=(0, 1),
        constraints=(one_hot[first] + one_hot[second], 0, 1),
        options={"mip_rel_gap": 0},
    )
    return np.isin(np.arange(len(margins)), places[solution.x > 0.5])


def _branch(
    gains: Float[np.ndarray, "examples labels"],
    candidates: Bool[np.ndarray, "examples labels"],
    edges: Float[np.ndarray, "labels labels"],
) -> Bool[np.ndarray, "examples labels"]:
    """Tries each example with and without its drug that clashes most, all examples at once."""
    clashes = (candidates @ edges) * candidates
    unsettled = np.flatnonzero(clashes.any(axis=1))
    if not len(unsettled):
        return candidates
    pivot, gains = clashes[unsettled].argmax(axis=1), gains[unsettled]
    kept = _branch(gains, candidates[unsettled] & (edges[pivot] == 0), edges)
    dropped = _branch(
        gains, candidates[unsettled] & (np.arange(len(edges)) != pivot[:, None]), edges
    )
    keep = gains.sum(axis=1, where=kept) >= gains.sum(axis=1, where=dropped)
    chosen = candidates.copy()
    chosen[unsettled] = np.where(keep[:, None], kept, dropped)
    return chosen
