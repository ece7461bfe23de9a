"""MICRON (Yang et al., 2021): changes in health add drugs to the previous set and remove others."""

import dataclasses
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from csrec_jax.baselines.clinical import clinical_sums
from csrec_jax.baselines.losses import BCE_ONLY, DrugLossConfig, accuracy_loss, ddi_rate
from csrec_jax.ddi import Interacting, ddi_priors, interacting_pairs
from csrec_jax.task import MedicationTask
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.sets import multi_hot
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import Lesson, Loss, Model, ModelSpec, Output, set_logits
from ehr_jax.settings import require, require_at_least, require_fraction

ByVisit = Float[Array, "visits labels"]


@dataclasses.dataclass(frozen=True)
class MICRONConfig(DrugLossConfig):
    """MICRON's settings, beyond those of its loss.

    Attributes:
        width: The width of the embeddings and of the health vector.
        dropout: The dropout rate on each code's embedding.
        add_above: A drug joins the set when its probability reaches this.
        remove_below: A drug leaves the set below this, which is low because most drugs are rare.
    """

    target_ddi: float = 0.08
    width: int = 64
    dropout: float = 0.5
    add_above: float = 0.8
    remove_below: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "width")
        require_fraction(self, "dropout", "add_above", "remove_below")
        require(self, "remove_below", self.remove_below <= self.add_above, "at most add_above")


class MICRON(Model):
    """The whole model. It starts from a first visit's drugs, and updates the set at each visit."""

    config: MICRONConfig

    @nn.compact
    def _levels_and_changes(self, batch: VisitBatch) -> tuple[ByVisit, ByVisit]:
        """Returns logits from each visit's health vector, and from its change since the last."""
        width = self.config.width
        sums = clinical_sums(self.sizes, width, self.config.dropout, batch)
        health = nn.Dense(width, name="health")(jnp.hstack(sums))
        both = jnp.vstack([health, health - jnp.roll(health, 1, axis=0)])
        hidden = nn.relu(nn.Dense(4 * width, name="hidden")(both))
        logits = nn.Dense(self.labels, name="output")(hidden)
        return logits[: batch.visits], logits[batch.visits :]

    def predict(self, context: object, batch: VisitBatch) -> Output:
        levels, changes = self._levels_and_changes(batch)
        first = (batch.positions == 0)[:, None]
        so_far = (batch.ago_from(jnp.arange(batch.visits)) >= 0).astype(levels.dtype)
        probabilities = nn.sigmoid(so_far @ jnp.where(first, levels, changes))
        likely = probabilities >= 0.5

        # The next row has a first visit's true drugs. Only later visits' sets may depend on them.
        given = jnp.roll(multi_hot(batch.codes["medication"], batch.visits, self.labels), -1, 0) > 0
        start = jnp.where(given.any(axis=1, keepdims=True) | self.empty_targets, given, likely)
        added = probabilities >= self.config.add_above
        removed = probabilities < self.config.remove_below
        carried = _latest(jnp.where(first, start, added), first | added | removed)
        logits = set_logits(jnp.where(first, likely, carried), probabilities)
        return Output(take_rows(logits, batch.newest))

    def loss(self, priors: Mapping[str, Interacting], batch: VisitBatch, lesson: Lesson) -> Loss:
        levels, changes = self._levels_and_changes(batch)
        gaps = nn.sigmoid(levels) - nn.sigmoid(jnp.roll(levels, 1, axis=0) + changes)
        reconstruction = jnp.where(batch.positions > 0, (gaps**2).mean(axis=1), 0.0)
        logits, ddi = take_rows(levels, batch.newest), priors["ddi"]
        ddi_loss = interacting_pairs(nn.sigmoid(logits), ddi) / self.labels
        return lesson.mean(
            accuracy_loss(logits, jnp.asarray(lesson.truth), self.config.margin_weight)
            + jnp.where(ddi_rate(logits, ddi) > self.config.target_ddi, ddi_loss, 0.0)
            + take_rows(reconstruction, batch.newest)
        )


def _latest(
    decisions: Bool[Array, "visits labels"], decided: Bool[Array, "visits labels"]
) -> Bool[Array, "visits labels"]:
    """Returns each drug's decision in the latest row, up to this one, that decided on it."""
    rows = jax.lax.cummax(jnp.where(decided, jnp.arange(len(decided))[:, None], 0))
    return jnp.take_along_axis(decisions, rows, axis=0)


SPEC = ModelSpec(
    name="micron",
    task=MedicationTask(),
    config=MICRONConfig,
    module=MICRON,
    priors=ddi_priors,
    preset=lambda dataset: {"learning_rate": 0.004, "decoding": "half"},
    variants={"bce_only": BCE_ONLY},
)
