"""MoleRec: each drug attends to its own fragments, weighed by their relevance to the patient.

From "MoleRec: Combinatorial Drug Recommendation with Substructure-Aware Molecular Representation
Learning". docs/molecule-baselines.md lists the departures.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from csrec_jax.baselines.gin import GIN, featured_graphs
from csrec_jax.baselines.losses import BCE_ONLY, annealed_loss
from csrec_jax.baselines.molecules import (
    LEARNED_START,
    LabelVectors,
    MoleculeConfig,
    label_molecules,
    structure_facts,
)
from csrec_jax.baselines.query import PatientQuery
from csrec_jax.ddi import ddi_priors
from csrec_jax.task import MedicationTask
from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.pooling import masked_softmax
from ehr_jax.layers.set_attention import SetAttention
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import Lesson, Logits, Loss, Model, ModelSpec, Output
from ehr_jax.settings import require, require_at_least
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions


class Terms(NamedTuple):
    """What each of a drug's fragments adds to the scorer's hidden layer, if it is fully relevant.

    Attributes:
        fragments: Each drug's fragments. Its own come first, and others pad the row.
        values: The term of each of those fragments, which is zero for padding.
        holds: Whether each drug has each fragment.
    """

    fragments: Int[Array, "labels held"]
    values: Float[Array, "labels held hidden"]
    holds: Bool[Array, "labels fragments"]


@dataclasses.dataclass(frozen=True)
class MoleRecConfig(MoleculeConfig):
    """MoleRec's settings. `heads` is the number of heads in the attention among fragments."""

    layers: int = 4
    dropout: float = 0.7
    heads: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "heads")
        require(self, "width", self.width % self.heads == 0, f"a multiple of heads ({self.heads})")


def molecule_priors(
    training: Examples, interactions: Interactions, config: MoleRecConfig
) -> PyTree:
    """Returns MoleRec's priors: the graphs of molecules and fragments, and `ddi`.

    `held` lists each label's fragments, as `Terms.fragments` does.
    """
    molecules = label_molecules(training.labels, config)
    sets = {"molecules": molecules.whole, "fragments": molecules.fragments}
    graphs: PyTree = {name: featured_graphs(members) for name, members in sets.items() if members}
    holds = molecules.holds
    held = np.argsort(~holds, axis=1, kind="stable")[:, : holds.sum(axis=1).max()]
    graphs["held"] = held.astype(np.int32)
    return molecules.priors | graphs | ddi_priors(training, interactions)


class FragmentTerms(nn.Module):
    """Computes `Terms`, which is all the work on molecules that does not depend on the patient."""

    config: MoleRecConfig

    @nn.compact
    def __call__(self, priors: PyTree) -> Terms:
        config, width, holds = self.config, self.config.width, priors["holds"]
        encoded = {
            name: GIN(width, config.layers, config.dropout, name=name)(priors[name])
            for name in ("molecules", "fragments")
            if name in priors
        }
        drugs = LabelVectors(width, name="drugs")(encoded.get("molecules"), priors)
        fragments = encoded.get("fragments", jnp.zeros((0, width)))
        if unknown := holds.shape[1] - len(fragments):
            stand_ins = self.param("stand_ins", LEARNED_START, (unknown, width))
            fragments = jnp.vstack([fragments, stand_ins])

        attend = SetAttention(width, config.heads, output=False, name="interaction")
        fragments = attend.query(fragments) + attend(fragments, fragments)
        fragments = nn.Dense(width, name="mix")(nn.LayerNorm(1e-5, name="inner")(fragments))
        fragments = nn.LayerNorm(1e-5, name="outer")(fragments)

        affinity = nn.Dense(width, name="query")(drugs) @ nn.Dense(width, name="key")(fragments).T
        attention = masked_softmax(affinity * width**-0.5, holds)
        hidden = nn.Dense(-(-width // 2), use_bias=False, name="hidden")(fragments)
        shares = jnp.take_along_axis(attention, priors["held"], axis=1)
        return Terms(priors["held"], shares[..., None] * take_rows(hidden, priors["held"]), holds)


class DrugScorer(nn.Module):
    """Scores each drug from its fragments' terms, weighted by their relevance to the patient."""

    @nn.compact
    def __call__(self, query: Float[Array, "examples width"], terms: Terms) -> Logits:
        relevance = nn.sigmoid(nn.Dense(terms.holds.shape[1], name="relevance")(query))
        bias = self.param("bias", nn.initializers.zeros, (1, 1, terms.values.shape[2]))
        hidden = nn.relu(take_rows(relevance.T, terms.fragments).mT @ terms.values + bias)
        return nn.Dense(1, name="output")(hidden)[..., 0].T


class MoleRec(Model):
    """The whole model: `PatientQuery` and `FragmentTerms`, joined by `DrugScorer`."""

    config: MoleRecConfig

    facts = staticmethod(structure_facts)

    def setup(self) -> None:
        self.terms = FragmentTerms(self.config)
        self.query = PatientQuery(self.sizes, self.config.width, self.config.dropout)
        self.scorer = DrugScorer()

    def context(self, priors: PyTree) -> Terms:
        return self.terms(priors)

    def predict(self, context: Terms, batch: VisitBatch) -> Output:
        return Output(self.scorer(self.query(batch), context))

    def loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        return annealed_loss(self(priors, batch).logits, priors["ddi"], lesson, self.config)


SPEC = ModelSpec(
    name="molerec",
    task=MedicationTask(),
    config=MoleRecConfig,
    module=MoleRec,
    priors=molecule_priors,
    batcher=batcher_with(Forward),
    preset=lambda dataset: {"learning_rate": 0.004},
    variants={"bce_only": BCE_ONLY},
)
