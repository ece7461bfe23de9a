"""SafeDrug: a patient is matched with each drug's whole molecule, and with its fragments.

From "SafeDrug: Dual Molecular Graph Encoders for Recommending Effective and Safe Drug
Combinations". docs/molecule-baselines.md lists the departures.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from csrec_jax.baselines.fingerprints import FingerprintEncoder, fingerprint_graphs
from csrec_jax.baselines.losses import BCE_ONLY, blended_loss, ddi_rate
from csrec_jax.baselines.molecules import (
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
from ehr_jax.model import Lesson, Logits, Loss, Model, ModelSpec, Output
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

# Accuracy's share of the loss reaches zero this far above the target DDI rate.
_RAMP = 0.05


def molecule_priors(
    training: Examples, interactions: Interactions, config: MoleculeConfig
) -> PyTree:
    """Returns SafeDrug's priors: the labels' molecule graphs and fragments, and `ddi`."""
    molecules = label_molecules(training.labels, config)
    graphs = {"molecules": fingerprint_graphs(molecules.whole)} if molecules.whole else {}
    return molecules.priors | graphs | ddi_priors(training, interactions)


class SafeDrug(Model):
    """The whole model. Above the target DDI rate, its loss moves linearly to the DDI loss."""

    config: MoleculeConfig

    facts = staticmethod(structure_facts)

    def setup(self) -> None:
        config = self.config
        self.encoder = FingerprintEncoder(config.width, config.layers)
        self.drugs = LabelVectors(config.width)
        self.head = DualMatch()
        self.query = PatientQuery(self.sizes, config.width, config.dropout)

    def context(self, priors: PyTree) -> PyTree:
        encoded = self.encoder(priors["molecules"]) if "molecules" in priors else None
        return {"drugs": self.drugs(encoded, priors), "holds": priors["holds"]}

    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        return Output(self.head(self.query(batch), context["drugs"], context["holds"]))

    def loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        logits = self(priors, batch).logits
        excess = ddi_rate(logits, priors["ddi"]) - self.config.target_ddi
        return blended_loss(
            jnp.clip(1 - excess / _RAMP, 0, 1), logits, priors["ddi"], lesson, self.config
        )


class DualMatch(nn.Module):
    """Scores a drug as the patient's match to its molecule times their match to its fragments."""

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "examples width"],
        drugs: Float[Array, "labels width"],
        holds: Bool[Array, "labels fragments"],
    ) -> Logits:
        labels, fragments = holds.shape
        match = nn.sigmoid(query @ drugs.T)
        match = nn.LayerNorm(1e-5, name="norm")(match + nn.Dense(labels, name="mix")(match))
        relevance = nn.sigmoid(nn.Dense(fragments, name="relevance")(query))
        start = nn.initializers.normal((3 * labels) ** -0.5)
        weights = jnp.where(holds, self.param("weights", start, holds.shape), 0.0)
        return relevance @ weights.T * match


SPEC = ModelSpec(
    name="safedrug",
    task=MedicationTask(),
    config=MoleculeConfig,
    module=SafeDrug,
    priors=molecule_priors,
    batcher=batcher_with(Forward),
    preset=lambda dataset: {"learning_rate": 0.004},
    variants={"bce_only": BCE_ONLY},
)
