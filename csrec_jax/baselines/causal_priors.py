"""What CausalMed learns from the training visits before training: causal arcs, and effects."""

import numpy as np
from jaxtyping import Float, Int, PyTree
from scipy import sparse

from csrec_jax.baselines.ges import equivalence_search

# Effects fall into bins of 0.2. The lowest, and any negative effect, makes no arc.
STRENGTHS = 4


def causal_arcs(present: dict[str, sparse.csr_array], codes: int, candidates: int) -> PyTree:
    """Finds a causal graph over the commonest codes, and returns its arcs within each kind.

    One search covers all kinds, and only its directed arcs are kept. For each kind, `arcs` is an
    adjacency matrix and `places` gives each code's row in it. The codes that the search left out
    share the last row, which is empty.

    Args:
        present: For each kind, a 0/1 matrix of visits × codes.
        codes: How many of the commonest codes the search covers.
        candidates: See `equivalence_search`.
    """
    matrix = sparse.hstack(list(present.values()), format="csc")
    visits, counts = matrix.shape[0], matrix.sum(axis=0)
    chosen = np.sort(np.argsort(-counts, kind="stable")[:codes])
    together = (matrix[:, chosen].T @ matrix[:, chosen]).toarray() / visits
    means = together.diagonal()
    arcs = equivalence_search(together - np.outer(means, means), visits, candidates)
    directed = arcs & ~arcs.T

    graphs, start = {}, 0
    for kind, block in present.items():
        own = (start <= chosen) & (chosen < start + block.shape[1])
        places = np.full(block.shape[1], own.sum(), np.int32)
        places[chosen[own] - start] = np.arange(own.sum())
        graphs[kind] = {"places": places, "arcs": np.pad(directed[own][:, own], (0, 1))}
        start += block.shape[1]
    return graphs


def effects(codes: sparse.csr_array, drugs: sparse.csr_array) -> Float[np.ndarray, "codes drugs"]:
    """Returns P(drug | code) − P(drug | no code), or 0 for a code in no visit or in all."""
    both, counts = (codes.T @ drugs).toarray(), codes.sum(axis=0)[:, None]
    others = codes.shape[0] - counts
    without = drugs.sum(axis=0)[None, :] - both
    difference = both / np.maximum(counts, 1) - without / np.maximum(others, 1)
    return np.where((counts > 0) & (others > 0), difference, 0)


def strengths(effect: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    """Bins each effect: k where k/5 < effect ≤ (k + 1)/5, and 0 for anything lower."""
    fifths = np.ceil((effect * (STRENGTHS + 1)).round(9))
    return np.maximum(fifths - 1, 0).astype(np.int32)
