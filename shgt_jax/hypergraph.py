"""SHGT's inputs: the training hypergraph, and batches of visits that query it."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ehr_jax.batching.code_sets import CodeSets, code_sets, pad
from ehr_jax.batching.packer import Budget, Packer, PatientIndices
from ehr_jax.cohort.visits import Visits, ranges
from ehr_jax.layers.sparse import chunk_rows
from ehr_jax.task import Examples

# Codes are queries only to be reconstructed, and can far outnumber a batch's visits.
CODES_A_STEP = 256


def incidence(visits: Visits) -> sparse.csr_array:
    """Hᵀ: a row for each visit, and a column for each code, kind after kind."""
    return sparse.hstack(list(visits.codes.values()), format="csr").sorted_indices()


def hypergraph(training: Examples, knowledge: object, config: Any) -> dict[str, Any]:
    """The training histories, which hold no target visit, and the labels' log-odds."""
    by_visit = incidence(training.inputs)
    if 0 < config.hyperedges < by_visit.shape[0]:
        sample = np.random.default_rng(0).permutation(by_visit.shape[0])[: config.hyperedges]
        by_visit = by_visit[np.sort(sample)]
    return {
        "by_visit": chunk_rows(by_visit),
        "by_code": chunk_rows(by_visit.T.tocsr()),
        "log_odds": training.log_odds,
    }


class Batch(NamedTuple):
    """SHGT's batch: whole histories, with one example for each patient.

    Attributes:
        members: The codes of each visit, ascending.
        hyperedges: Each visit's row among the examples: in training, its hyperedge. Padding is 0.
        patients: Each visit's patient; for padding, one past the last slot.
        lengths: Each patient's visits; 1 for padding.
        spaced: The codes that a step reconstructs, before a random shift. In a full batch, all.
    """

    members: CodeSets
    hyperedges: Int[np.ndarray, " visits"]
    patients: Int[np.ndarray, " visits"]
    lengths: Int[np.ndarray, " patients"]
    spaced: Int[np.ndarray, " asked"]


class HistoryBatcher:
    """Packs whole histories, with all kinds of code in one list."""

    def __init__(self, examples: Examples, batch_size: int) -> None:
        visits = examples.inputs
        self._incidence = incidence(visits)
        self._first, self._lengths = visits.first, visits.lengths
        self._example = examples.of_row[visits.last]
        codes = self._incidence.shape[1]
        count = min(codes, CODES_A_STEP) if batch_size else codes
        self._spaced = (np.arange(count) * codes // count).astype(np.int32)
        needs = {
            "patients": np.ones_like(visits.lengths),
            "visits": visits.lengths,
            "entries": visits.patient_sums(np.diff(self._incidence.indptr)),
        }
        self.packer = Packer(needs, batch_size, short=max(batch_size // 2, 1), room={"entries": 64})

    def batch(
        self, patients: PatientIndices, budget: Budget
    ) -> tuple[Batch, Int[np.ndarray, " slots"]]:
        """The padded arrays, and the example in each slot."""
        lengths, visits, slots = self._lengths[patients], budget["visits"], budget["patients"]
        rows = ranges(self._first[patients], lengths)
        batch = Batch(
            members=code_sets(self._incidence[rows], entries=budget["entries"] + 1, visits=visits),
            hyperedges=pad(rows, visits, 0),
            patients=pad(np.repeat(np.arange(len(patients)), lengths), visits, slots),
            lengths=pad(lengths, slots, 1),
            spaced=self._spaced,
        )
        return batch, pad(self._example[patients], slots, -1)
