"""Graphs of the diagnoses that occur together, from training patients."""

import numpy as np
from jaxtyping import Real
from scipy import sparse

from ehr_jax.cohort.cooccurrence import cooccurrence
from ehr_jax.task import Examples

_LEAST_SHARE = 0.01
Graph = Real[np.ndarray, "codes codes"]


def training_counts(training: Examples) -> Graph:
    """Counts the visits that each pair of diagnoses shares, in training histories and targets."""
    visits = [training.inputs.codes["diagnosis"], training.targets]
    return cooccurrence(sparse.vstack(visits, format="csr"))


def normalize_rows(graph: Graph) -> Graph:
    """Divides each row by its sum. An empty row stays empty."""
    sums = graph.sum(axis=1, keepdims=True)
    return graph / np.where(sums > 0, sums, 1)


def pruned(counts: Graph) -> Graph:
    """Removes the edges that make up under a hundredth of their row's total."""
    return np.where(normalize_rows(counts) >= _LEAST_SHARE, counts, 0)
