"""CSRec's inputs: the edge weights from training, and each batch's graphs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from csrec_jax.ddi import ddi_priors
from ehr_jax.batching.code_sets import pad
from ehr_jax.batching.packer import Budget
from ehr_jax.batching.visit_batch import Part, UnpaddedBatch
from ehr_jax.cohort.cooccurrence import cooccurrence, shared_visits
from ehr_jax.cohort.visits import entry_rows, ranges
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

# Within a visit, each graph joins every code of one kind to every code of the other.
GRAPHS = {
    "mm": ("medication", "medication"),
    "dp": ("diagnosis", "procedure"),
    "md": ("medication", "diagnosis"),
    "mp": ("medication", "procedure"),
}
# The slots per visit that standard shapes have for each kind's codes and each graph's edges.
_ROOM = {"diagnosis": 24, "procedure": 4, "medication": 4, "mm": 16, "dp": 48, "md": 48, "mp": 8}


def edge_weights(
    training: Examples, interactions: Interactions, config: object
) -> dict[str, Float[np.ndarray, "_left _right"]]:
    """Returns CSRec's priors: a table of edge weights for each graph, and the matrix `ddi`.

    A weight is log(1 + the training visits that two codes share), divided by the table's largest. A
    graph has no table if the cohort lacks one of its kinds.
    """
    codes = {**training.inputs.codes, "medication": training.targets}
    weights = ddi_priors(training, interactions)
    for name, (left, right) in GRAPHS.items():
        if not {left, right} <= {*training.inputs.kinds}:
            continue
        if left == right:
            logs = np.log1p(cooccurrence(codes[left]))
        else:
            logs = np.log1p(shared_visits(codes[left], codes[right]))
        weights[name] = logs / (logs.max() or np.float32(1))
    return weights


class Edges(NamedTuple):
    """One graph's edges in a batch, as indices into the `CodeSets` of its two kinds.

    Padding edges join the last entries of the two, which are padding too.
    """

    left: Int[np.ndarray, " edges"]
    right: Int[np.ndarray, " edges"]


class Graphs(Part):
    """Adds to a batch the `Edges` of each of `GRAPHS` whose two kinds have a vocabulary."""

    name = "edges"

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self.room = dict(_ROOM)
        for name, (left, right) in GRAPHS.items():
            if {left, right} <= {*self.visits.kinds}:
                self.needs[name] = self.visits.sizes(left) * self.visits.sizes(right)

    def build(self, rows: UnpaddedBatch, budget: Budget) -> dict[str, Edges]:
        edges = {}
        for name in self.needs:
            (left, right), size = GRAPHS[name], max(budget[name], 1)
            lefts, rights = complete_edges(rows.codes[left], rows.codes[right])
            edges[name] = Edges(pad(lefts, size, budget[left]), pad(rights, size, budget[right]))
        return edges


def complete_edges(left: sparse.csr_array, right: sparse.csr_array) -> tuple[np.ndarray, ...]:
    """Returns the indices of every pair of a left entry and a right entry in the same row."""
    rows = entry_rows(left)
    partners = np.diff(right.indptr)[rows]
    return np.repeat(np.arange(left.nnz), partners), ranges(right.indptr[rows], partners)
