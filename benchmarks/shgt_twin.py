"""SHGT's full-batch step in PyTorch: sparse products, fused attention and fused Adam."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import twins
from benchmarks.twins import dense, indices, parameters, segment_sum, tensor
from ehr_jax.cohort.visits import entry_rows
from ehr_jax.config.run import RunConfig
from ehr_jax.task import Examples
from shgt_jax.hypergraph import incidence


class SparseProduct(torch.autograd.Function):
    """Keeps the transpose, which autograd would otherwise build at every step."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transpose: Tensor, table: Tensor) -> Tensor:
        ctx.transpose = transpose
        return matrix @ table

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transpose @ gradient


def csr(matrix: sparse.csr_array) -> Tensor:
    arrays = indices(matrix.indptr), indices(matrix.indices), tensor(matrix.data > 0).float()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    return torch.sparse_csr_tensor(*arrays, matrix.shape, check_invariants=True)


class SHGTTwin(nn.Module):
    def __init__(self, config: RunConfig, params: Mapping, priors: Mapping, examples: Examples):
        super().__init__()
        self.config, self.p = config.model, parameters(params)
        self.adam = twins.optimizer(self, config.training)
        self.truth, self.scored = tensor(examples.truth[examples.scored]), tensor(examples.scored)
        matrix, visits = incidence(examples.inputs), examples.inputs
        self.by_visit, self.by_code = csr(matrix), csr(matrix.T.tocsr())
        self.sizes, self.degrees = (tensor(priors[by]["sizes"]) for by in ("by_visit", "by_code"))
        self.codes, self.visits = indices(matrix.indices), indices(entry_rows(matrix))
        self.starts = indices(matrix.indptr)[self.visits]
        self.patient, self.lengths = indices(visits.patient), tensor(visits.lengths)[:, None]
        self.log_odds = tensor(priors["log_odds"])

    def step(self) -> None:
        logits, penalty = self()
        twins.descend(self.adam, twins.cross_entropy(logits[self.scored], self.truth) + penalty)
        twins.wait()

    def forward(self) -> tuple[Tensor, Tensor]:
        """Every patient's logits, and the weighted reconstruction loss."""
        p, config = self.p["structure"], self.config
        structure = SparseProduct.apply(self.by_code, self.by_visit, p["W_v"])
        sums = SparseProduct.apply(self.by_visit, self.by_code, torch.cat([p["W_e"], p["X_v"]], 1))
        from_structure, from_codes = sums.chunk(2, dim=1)
        codes = structure / self.degrees.clamp(min=1) + p["X_v"]
        nodes = torch.cat([codes, from_structure + from_codes / self.sizes.clamp(min=1)])
        dtype = getattr(torch, config.dtype)
        for layer in range(config.layers):
            p = self.p[f"layers_{layer}"]
            queries, memory = (
                x.to(dtype)[None, None] for x in (nodes @ (p["query"] @ p["key"].T), nodes)
            )
            mixed = functional.scaled_dot_product_attention(queries, memory, memory)[0, 0]
            nodes = torch.addmm(nodes, mixed.float(), p["value"])
        codes, visits = nodes.split([len(codes), len(sums)])
        patients = segment_sum(visits, self.patient, len(self.lengths)) / self.lengths
        patients = functional.dropout(patients, config.dropout, self.training)
        logits = dense(self.p["output"], patients) + self.log_odds
        return logits, config.alpha * self.reconstruction(codes, visits)

    def reconstruction(self, codes: Tensor, visits: Tensor) -> Tensor:
        absent = len(codes) - self.sizes[self.visits, 0]
        rank = (torch.rand_like(absent) * absent).long()
        offset = self.visits * len(codes)
        below = self.codes - (torch.arange(len(rank), device=rank.device) - self.starts)
        negatives = (
            rank + torch.searchsorted(offset + below, offset + rank, right=True) - self.starts
        )
        pairs = torch.cat([offset + self.codes, offset + negatives])
        present, missing = (visits @ codes.T).flatten().index_select(0, pairs).chunk(2)
        return functional.softplus(torch.cat([-present, missing])).mean()
