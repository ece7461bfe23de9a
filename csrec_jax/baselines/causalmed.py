"""CausalMed: codes are weighted by causal role, and get messages from the drugs that treat them.

From "CausalMed: Causality-Based Personalized Medication Recommendation Centered on Patient Health
State". docs/molecule-baselines.md lists the departures.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from csrec_jax.baselines.causal_priors import STRENGTHS, causal_arcs, effects, strengths
from csrec_jax.baselines.clinical import SMALL_STD
from csrec_jax.baselines.losses import BCE_ONLY, DrugLossConfig, annealed_loss
from csrec_jax.baselines.query import newest_states
from csrec_jax.ddi import ddi_priors
from csrec_jax.graphs import GRAPHS, Graphs
from csrec_jax.task import MedicationTask
from ehr_jax.batching.code_sets import CodeSets
from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.sets import CodeEmbedding, multi_hot, set_sum
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import Lesson, Loss, Model, ModelSpec, Output
from ehr_jax.settings import require_at_least, require_fraction
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

Nodes = dict[str, Float[Array, "_entries width"]]
ROLES = ("isolated", "source", "sink", "intermediate")
_DRUGS = "medication"


@dataclasses.dataclass(frozen=True)
class CausalMedConfig(DrugLossConfig):
    """CausalMed's settings, beyond those of its loss.

    Attributes:
        width: The width of the embeddings and of the GRUs.
        layers: The number of relational graph layers.
        dropout: The dropout rate on each code's embedding.
        causal_codes: The causal search covers this many of the commonest codes.
        causal_candidates: It joins a code only to this many of its best correlates; 0 for all.
    """

    width: int = 64
    layers: int = 2
    dropout: float = 0.7
    causal_codes: int = 300
    causal_candidates: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "width", "layers", "causal_codes")
        require_at_least(self, 0, "causal_candidates")
        require_fraction(self, "dropout")


def causal_priors(
    training: Examples, interactions: Interactions, config: CausalMedConfig
) -> PyTree:
    """Returns each kind's causal graph and the strength of its effects on drugs, and `ddi`."""
    inputs, examples = training.inputs, training.where(training.scored)
    codes = {kind: inputs.codes[kind][examples.rows] for kind in inputs.kinds}
    codes[_DRUGS] = examples.targets
    present = {kind: matrix.astype(bool).astype(float) for kind, matrix in codes.items()}
    priors = causal_arcs(present, config.causal_codes, config.causal_candidates)
    for kind in present.keys() - {_DRUGS}:
        priors[kind]["strengths"] = strengths(effects(present[kind], present[_DRUGS]))
    return priors | ddi_priors(training, interactions)


def causal_facts(priors: PyTree, labels: object) -> dict[str, Any]:
    """Reports how many arcs the causal search found."""
    kinds = priors.keys() - {"ddi"}
    return {"causal_arcs": sum(int(priors[kind]["arcs"].sum()) for kind in kinds)}


class DrugEdges(Graphs):
    """Adds to a batch only the edges from drugs to diagnoses and to procedures."""

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self.needs = {name: self.needs[name] for name in ("md", "mp") if name in self.needs}


def roles(graph: PyTree, sets: CodeSets, visits: int) -> Int[Array, " entries"]:
    """Returns each entry's index in `ROLES`, from its arcs to the other codes of its visit."""
    arcs = graph["arcs"].astype(jnp.float32)
    places: Any = take_rows(graph["places"], sets.codes)
    present = multi_hot(sets._replace(codes=places), visits, len(arcs))
    table = jnp.minimum(present @ arcs.T, 1) + 2 * jnp.minimum(present @ arcs, 1)
    return table.at[sets.visits, places].get(mode="clip").astype(jnp.int32)


class Arcs(NamedTuple):
    """The arcs from each visit's previous drugs to its codes of one kind.

    Attributes:
        senders: Each arc's row in a flattened table of drug entries × `STRENGTHS`.
        receivers: Each arc's entry in the kind's `CodeSets`.
        shares: One over the number of the receiver's arcs of that strength; 0 for no arc.
        alone: Whether a code's visit has no previous drug. A blank drug then sends to it.
    """

    senders: Int[Array, " edges"]
    receivers: Int[Array, " edges"]
    shares: Float[Array, "edges 1"]
    alone: Bool[Array, "entries 1"]


def drug_arcs(
    priors: PyTree, batch: VisitBatch, drugless: Bool[Array, "visits 1"]
) -> dict[str, Arcs]:
    """Returns the `Arcs` into each kind. `drugless` marks the visits with no previous drug."""
    arcs = {}
    for name, (drugs, receivers) in batch.parts["edges"].items():
        kind = GRAPHS[name][1]
        sets = batch.codes[kind]
        pairs = jnp.asarray(sets.codes)[receivers], jnp.asarray(batch.codes[_DRUGS].codes)[drugs]
        strength = jnp.asarray(priors[kind]["strengths"])[pairs]
        groups = receivers * (STRENGTHS + 1) + strength
        sizes = jnp.bincount(groups, length=len(sets.codes) * (STRENGTHS + 1))
        arcs[kind] = Arcs(
            senders=drugs * STRENGTHS + jnp.maximum(strength - 1, 0),
            receivers=receivers,
            shares=jnp.where(strength > 0, 1 / take_rows(sizes, groups), 0.0)[:, None],
            alone=drugless.at[sets.visits].get(mode="clip"),
        )
    return arcs


class RelationalLayer(nn.Module):
    """A relational graph convolution, with a relation for each kind and strength of effect.

    It computes x_i ← W x_i + b + Σ over relations r of the mean of W_r x_j. The blank drug is a
    node too.
    """

    @nn.compact
    def __call__(self, nodes: Nodes, arcs: Mapping[str, Arcs]) -> Nodes:
        width = nodes[_DRUGS].shape[1]
        own = nn.Dense(width, name="own")
        updated = {kind: own(rows) for kind, rows in nodes.items()}
        for kind, (senders, receivers, shares, alone) in arcs.items():
            sent = nn.Dense(STRENGTHS * width, use_bias=False, name=f"to_{kind}")(nodes[_DRUGS])
            messages = shares * take_rows(sent.reshape(-1, width), senders)
            blank = nn.Dense(width, use_bias=False, name=f"blank_to_{kind}")(nodes["blank"])
            updated[kind] += jax.ops.segment_sum(messages, receivers, len(alone))
            updated[kind] += jnp.where(alone, blank, 0.0)
        return updated


class CausalMed(Model):
    """The whole model, with a GRU for each kind of code.

    A visit's vector mixes its codes' embeddings, weighted by role, with the graph layers' results.
    """

    config: CausalMedConfig

    facts = staticmethod(causal_facts)

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        config, width, ones = self.config, self.config.width, nn.initializers.ones
        embedded = {
            kind: CodeEmbedding(self.sizes[kind], width, SMALL_STD, config.dropout, name=kind)(sets)
            for kind, sets in sorted(batch.codes.items())
        }
        drugless = jnp.bincount(batch.codes[_DRUGS].visits, length=batch.visits)[:, None] == 0
        arcs = drug_arcs(context, batch, drugless)
        nodes = embedded | {"blank": jnp.zeros((1, width))}
        for layer in range(config.layers):
            nodes = jax.tree.map(nn.relu, nodes) if layer else nodes
            nodes = RelationalLayer(name=f"layer_{layer}")(nodes, arcs)

        visits = []
        for kind, entries in embedded.items():
            sets, mix = batch.codes[kind], self.param(f"{kind}_mix", ones, (2,))
            role = nn.one_hot(roles(context[kind], sets, batch.visits), len(ROLES))
            weighed = entries * (role @ self.param(f"{kind}_roles", ones, (len(ROLES), width)))
            visits.append(set_sum(mix[0] * weighed + mix[1] * nodes[kind], sets, batch.visits))
            if kind == _DRUGS:
                visits[-1] += jnp.where(drugless, mix[1] * nodes["blank"], 0.0)
        return Output(nn.Dense(self.labels, name="output")(newest_states(visits, batch)))

    def loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        return annealed_loss(self(priors, batch).logits, priors["ddi"], lesson, self.config)


SPEC = ModelSpec(
    name="causalmed",
    task=MedicationTask(),
    config=CausalMedConfig,
    module=CausalMed,
    priors=causal_priors,
    batcher=batcher_with(DrugEdges, Forward),
    preset=lambda dataset: {"learning_rate": 0.003, "averaging": 0.99},
    variants={"bce_only": BCE_ONLY},
)
