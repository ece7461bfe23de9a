"""Graphs of the diagnoses that occur together, from training patients."""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ehr_jax.cohort.cooccurrence import cooccurrence
from ehr_jax.task import Examples

_LEAST_SHARE = 0.01
Graph = Float[np.ndarray, "codes codes"]


def training_counts(training: Examples) -> Graph:
    """Over the histories' visits, and the visits that training predicts."""
    visits = [training.inputs.codes["diagnosis"], training.targets]
    return cooccurrence(sparse.vstack(visits, format="csr"))


def row_shares(graph: Graph) -> Graph:
    """Each row over its sum. An empty row stays empty."""
    sums = graph.sum(axis=1, keepdims=True)
    return graph / np.where(sums > 0, sums, 1)


def pruned(counts: Graph) -> Graph:
    """Without the edges that make up under a hundredth of their row."""
    return np.where(row_shares(counts) >= _LEAST_SHARE, counts, 0)
