"""How often codes share a visit: the edge weights of most models' graphs."""

import numpy as np
from jaxtyping import Float
from scipy import sparse


def shared_visits(
    left: sparse.csr_array, right: sparse.csr_array
) -> Float[np.ndarray, "left right"]:
    """How many visits hold each pair of codes, from two visits × codes matrices."""
    left, right = (codes.astype(bool).astype(np.float32) for codes in (left, right))
    return (left.T @ right).toarray()


def cooccurrence(visits: sparse.csr_array) -> Float[np.ndarray, "codes codes"]:
    """How many visits hold each pair of codes of one kind, with zeros on the diagonal."""
    counts = shared_visits(visits, visits)
    np.fill_diagonal(counts, 0)
    return counts
