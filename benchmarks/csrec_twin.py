"""CSRec in PyTorch, with the same savings as ours and no padding at all.

Each visit's graphs are encoded once per batch, edges gather scalar scores, GRU inputs are
projected once per visit, the three kinds share batched products, and Adam is fused.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins import dense, indices, parameters, segment_sum, tensor
from csrec_jax.csrec import CSRecConfig
from csrec_jax.graphs import GRAPHS, complete_edges
from ehr_jax.cohort.visits import Visits, entry_rows
from ehr_jax.layers.graph import head_features


def time_major(starts: np.ndarray, lengths: np.ndarray, stride: int) -> tuple[Tensor, Tensor, list]:
    """The layout of a `PackedSequence`: each slot's row and sequence, and each step's width."""
    order = np.argsort(-lengths, kind="stable")
    steps, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
    sequences = order[ranks]
    rows = starts[sequences] + stride * steps
    return indices(rows), indices(sequences), np.bincount(steps).tolist()


class CSRecTwin(nn.Module):
    def __init__(self, config: CSRecConfig, params: Mapping[str, Any], priors: Mapping) -> None:
        super().__init__()
        self.config, self.p = config, parameters(params)
        self.head_features = tensor(head_features(config.heads, config.width))
        self.tables = {name: tensor(table) for name, table in priors.items()}
        self.tables["mm"] = self.tables["mm"] - config.ddi_weight * self.tables["ddi"]

    def forward(
        self,
        visits: Visits,
        rows: np.ndarray,
        places: np.ndarray,
        targets: np.ndarray,
        graph_by_graph: bool = False,
    ) -> Tensor:
        """Logits of the `targets` among `rows`, which are histories laid end to end."""
        parts = [
            self.encode(visits, part) for part in (rows[:, None] if graph_by_graph else [rows])
        ]
        kinds, p = sorted(parts[0]), self.p["selection"]
        stacked = torch.cat([part[kind] for kind in kinds for part in parts])
        stacked = stacked.unflatten(0, (len(kinds), -1))

        starts = np.flatnonzero(places == 0)
        read, _, widths = time_major(starts, np.diff(starts, append=len(rows)), 1)
        after_first = tensor(np.array([kind != "medication" for kind in kinds], np.float32))
        states = self.gru(p["onward"], stacked, read, widths, after_first[:, None, None])
        alpha = torch.tanh(dense(p["alpha"], states)).index_select(1, read.argsort())

        read, sequences, widths = time_major(targets, places[targets] + 1, -1)
        beta = functional.tanhshrink(
            dense(p["beta"], self.gru(p["backward"], stacked, read, widths))
        )
        terms = beta * (alpha * stacked).index_select(1, read)
        selected = terms.new_zeros(len(kinds), len(targets), terms.shape[2])
        selected = selected.index_add_(1, sequences, terms).transpose(0, 1).flatten(1)
        return dense(self.p["output"], dense(self.p["hidden"], selected.relu()).relu())

    def gru(self, p, rows: Tensor, read: Tensor, widths: list, after_first=None) -> Tensor:
        width = rows.shape[2]
        inputs = torch.baddbmm(p["bias"], rows, p["input_kernel"]).index_select(1, read)
        gate_inputs, new_inputs = inputs.split([2 * width, width], dim=2)
        bias = functional.pad(p["hidden_bias"], (2 * width, 0))
        state, states = rows.new_zeros(len(rows), widths[0], width), []
        for gate_input, new_input in zip(
            gate_inputs.split(widths, 1), new_inputs.split(widths, 1), strict=True
        ):
            state = state[:, : gate_input.shape[1]]
            if after_first is not None and len(states) == 1:
                state = state * after_first
            gates, new = torch.baddbmm(bias, state, p["hidden_kernel"]).split([2 * width, width], 2)
            reset, update = torch.sigmoid(gate_input + gates).chunk(2, dim=2)
            state = torch.lerp(torch.addcmul(new_input, reset, new).tanh(), state, update)
            states.append(state)
        return torch.cat(states, dim=1)

    def encode(self, visits: Visits, rows: np.ndarray) -> dict[str, Tensor]:
        p = self.p["collaboration"]
        sets = {kind: matrix[rows] for kind, matrix in visits.codes.items() if kind in p}
        codes = {kind: indices(matrix.indices) for kind, matrix in sets.items()}
        nodes = {kind: p[kind].index_select(0, codes[kind]) for kind in sets}
        for stage in ("mm", "dp"), ("md", "mp"):
            before = dict(nodes)
            for name in (name for name in stage if name in p):
                left, right = GRAPHS[name]
                lefts, rights = map(indices, complete_edges(sets[left], sets[right]))
                weights = self.tables[name][codes[left][lefts], codes[right][rights]]
                if left == right:
                    nodes[left] = nodes[left] + self.attend(
                        p[name], before[left], lefts, rights, weights
                    )
                    continue
                sizes = [len(before[left]), len(before[right])]
                ends = lefts, rights + sizes[0]
                joined = torch.cat([before[left], before[right]])
                edges = torch.cat(ends), torch.cat(ends[::-1]), weights.repeat(2)
                heard = self.attend(p[name], joined, *edges).split(sizes)
                nodes[left], nodes[right] = nodes[left] + heard[0], nodes[right] + heard[1]
        return {
            kind: segment_sum(
                functional.dropout(nodes[kind], self.config.dropout, self.training),
                indices(entry_rows(sets[kind])),
                len(rows),
            )
            for kind in sets
        }

    def attend(
        self, p, nodes: Tensor, senders: Tensor, receivers: Tensor, weights: Tensor
    ) -> Tensor:
        count, heads = len(nodes), self.config.heads
        features = nodes @ p["kernel"]
        by_head = p["beta"][:, :, None] * self.head_features.T[:, None, :]
        as_receiver, as_sender = (features @ by_head.flatten(1)).chunk(2, dim=1)
        affinity = as_receiver.index_select(0, receivers) + as_sender.index_select(0, senders)
        logits = functional.leaky_relu(affinity, 0.2) + weights[:, None]
        highest = logits.new_full((count, heads), -torch.inf).scatter_reduce_(
            0, receivers[:, None].expand(-1, heads), logits.detach(), "amax"
        )
        scores = (logits - highest.index_select(0, receivers)).exp()
        attention = scores / segment_sum(scores, receivers, count).index_select(0, receivers)
        attention = functional.dropout(attention, self.config.attention_dropout, self.training)
        messages = (attention @ self.head_features) * features.index_select(0, senders)
        return segment_sum(messages, receivers, count).relu()
