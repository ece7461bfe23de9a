"""CSRec: collaboration between a visit's codes, then selection among visits (equations 1-14).

From "Hypertension Medication Recommendation via Synergistic and Selective Modeling of
Heterogeneous Medical Entities". docs/csrec.md says how the paper's gaps are filled.
"""

import dataclasses
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from csrec_jax.case_study import case_study
from csrec_jax.graphs import GRAPHS, Graphs, edge_weights
from csrec_jax.task import MedicationTask
from ehr_jax.batching.features import Prominence
from ehr_jax.batching.lanes import Backward, Forward
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.graph import GraphAttention, GraphConvolution, weighted_graph
from ehr_jax.layers.pooling import history_mean
from ehr_jax.layers.recurrent import LaneGRU, by_visit, read_slots
from ehr_jax.layers.sets import emphasize
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import require, require_at_least, require_fraction

Nodes = dict[str, Float[Array, "_entries width"]]
EdgeWeights = Mapping[str, Float[Array, "_left _right"]]
_PRESET = {
    "learning_rate": 0.003,
    "weight_decay": 0.1,
    "dropout": 0.4,
    "averaging": 0.99,
    "decoding": "jaccard",
}


@dataclasses.dataclass(frozen=True)
class CSRecConfig:
    """CSRec's settings.

    Attributes:
        width: The width of the embeddings and of the GRUs.
        heads: The number of heads in graph attention.
        ddi_weight: λ of equation 2, the weight of the interaction graph.
        dropout: The dropout rate on each node, before a visit's nodes are summed.
        attention_dropout: The dropout rate on the graphs' attention coefficients.
        embedding_std: The standard deviation of the initial embeddings.
        graphs: Which of `GRAPHS` the collaborative module has.
        attention: If false, graph convolution takes the place of graph attention.
        selection: If false, the mean of a history's visits takes the place of `Selection`.
    """

    width: int = 64
    heads: int = 3
    ddi_weight: float = 1.0
    dropout: float = 0.2
    attention_dropout: float = 0.3
    embedding_std: float = 0.3
    graphs: tuple[str, ...] = tuple(GRAPHS)
    attention: bool = True
    selection: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, 1, "heads")
        require_at_least(self, self.heads, "width")
        require_at_least(self, 0, "embedding_std")
        require_fraction(self, "dropout", "attention_dropout")
        require(self, "graphs", {*self.graphs} <= {*GRAPHS}, f"among {','.join(GRAPHS)}")


class Collaboration(nn.Module):
    """The heterogeneous collaborative module (equations 1-7): a vector for each kind and visit.

    Messages pass along the graphs among a visit's codes, and each kind's nodes are then summed. A
    kind that is in none of `GRAPHS` gets the sum of its embeddings.
    """

    config: CSRecConfig
    sizes: Mapping[str, int]

    @nn.compact
    def __call__(
        self, weights: EdgeWeights, batch: VisitBatch
    ) -> dict[str, Float[Array, "visits width"]]:
        config = self.config
        start = nn.initializers.normal(config.embedding_std)
        nodes = {  # Equations 1 and 6.
            kind: take_rows(self.param(kind, start, (self.sizes[kind], config.width)), sets.codes)
            for kind, sets in batch.codes.items()
        }
        # A departure: with `order_counts`, a drug's node shows how often it was ordered.
        for kind, prominence in sorted(batch.parts["prominence"].items()):
            if kind != "diagnosis":
                nodes[kind] = emphasize(nodes[kind], prominence)
        weights = {**weights, "mm": weights["mm"] - config.ddi_weight * weights["ddi"]}  # Eq. 2.
        # Equation 7: the drug-diagnosis and drug-procedure graphs read the first two's results.
        for stage in ("mm", "dp"), ("md", "mp"):
            by_graph = [
                self._propagate(name, nodes, weights[name], batch)
                for name in stage
                if name in batch.parts["edges"] and name in config.graphs
            ]
            nodes = {
                kind: sum((messages[kind] for messages in by_graph if kind in messages), own)
                for kind, own in nodes.items()
            }
        return {
            kind: jax.ops.segment_sum(
                drop(self, nodes[kind], config.dropout), sets.visits, batch.visits
            )
            for kind, sets in batch.codes.items()
        }

    def _propagate(
        self, name: str, nodes: Nodes, table: Float[Array, "left right"], batch: VisitBatch
    ) -> Nodes:
        """Returns the summed messages that each node receives on one graph (equations 3-5).

        A graph between two kinds has edges in both directions, and no self-loops.
        """
        (left, right), edges = GRAPHS[name], batch.parts["edges"][name]
        weights = table[batch.codes[left].codes[edges.left], batch.codes[right].codes[edges.right]]
        attend: nn.Module
        if self.config.attention:
            attend = GraphAttention(self.config.heads, self.config.attention_dropout, name=name)
        else:
            attend = GraphConvolution(name=name)
        if left == right:
            graph = weighted_graph(nodes[left], edges.left, edges.right, weights)
            return {left: attend(graph)}
        boundary = len(nodes[left])
        ends = edges.left, edges.right + boundary
        graph = weighted_graph(
            jnp.concatenate([nodes[left], nodes[right]]),
            jnp.concatenate(ends),
            jnp.concatenate(ends[::-1]),
            jnp.tile(weights, 2),
        )
        messages = attend(graph)
        return {left: messages[:boundary], right: messages[boundary:]}


class Selection(nn.Module):
    """The temporal selectivity module (equations 8-13): a weighted sum of each example's visits.

    For each kind of code, a forward GRU gives each visit a number α, and a GRU that runs backward
    from the example's newest visit gives it a vector β. The kinds' sums are concatenated.
    """

    @nn.compact
    def __call__(
        self, by_kind: Mapping[str, Float[Array, "visits width"]], batch: VisitBatch
    ) -> Float[Array, "examples {len(by_kind)}*width"]:
        names = sorted(by_kind)
        visits = jnp.stack([by_kind[kind] for kind in names])
        (kinds, _, width), count = visits.shape, len(batch.newest)
        forward, backward = batch.parts["forward"].lanes, batch.parts["backward"]

        # Every kind of drug arrives a visit late, so it starts at the second (equation 13).
        first_place = jnp.array([int(kind.endswith("medication")) for kind in names])[None, :, None]
        restarts = forward.places[:, None, :] <= first_place
        states = LaneGRU(width, name="forward")(visits, forward.items, restarts)  # Equation 8.
        states = by_visit(states.swapaxes(1, 2), batch).swapaxes(0, 1)
        alpha = jnp.tanh(nn.Dense(1, name="alpha")(states))  # Equation 9.

        restarts = backward.places[:, None, :] == 0
        states = LaneGRU(width, name="backward")(visits, backward.items, restarts)  # Equation 10.
        raw_beta = nn.Dense(width, name="beta")(states)
        beta = raw_beta - jnp.tanh(raw_beta)  # Equation 11: tanhshrink.
        self.sow("intermediates", "selection", beta * read_slots(alpha, backward.items))

        terms = beta * read_slots(alpha * visits, backward.items)  # Equations 12 and 13.
        outputs = backward.sequences[:, None, :] * kinds + jnp.arange(kinds)[None, :, None]
        sums = jax.ops.segment_sum(terms.reshape(-1, width), outputs.ravel(), count * kinds)
        return sums.reshape(count, kinds * width)


class CSRec(Model):
    """The whole model: `Collaboration`, then `Selection`, then the output layers (equation 14)."""

    config: CSRecConfig

    heatmaps = staticmethod(case_study)

    @nn.compact
    def predict(self, context: EdgeWeights, batch: VisitBatch) -> Output:
        collaborate = Collaboration(self.config, self.sizes, name="collaboration")
        visits = collaborate(context, batch)
        if self.config.selection:
            selected = Selection(name="selection")(visits, batch)
        else:
            selected = history_mean(
                jnp.hstack([visits[kind] for kind in sorted(visits)]), batch.seen
            )
        # Equation 14. The paper states no output layers; these are the released code's.
        hidden = nn.relu(nn.Dense(2 * self.config.width, name="hidden")(nn.relu(selected)))
        return Output(nn.Dense(self.labels, name="output")(hidden))


SPEC = ModelSpec(
    name="csrec",
    task=MedicationTask(),
    config=CSRecConfig,
    module=CSRec,
    priors=edge_weights,
    batcher=batcher_with(Graphs, Forward, Backward, Prominence),
    variants={
        "WO_S": {"selection": False},
        "WO_C": {"graphs": ()},
        "GAT_GCN": {"attention": False},
        **{
            f"WO_{name}": {"graphs": tuple(other for other in GRAPHS if other != graph)}
            for name, graph in {"DM": "md", "PM": "mp", "DP": "dp", "MM": "mm"}.items()
        },
    },
    preset=lambda dataset: _PRESET,
)
