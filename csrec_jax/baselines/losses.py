"""The losses that the GAMENet line of models shares."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from csrec_jax.ddi import Interacting, interacting_pairs
from ehr_jax.model import Lesson, Logits, Loss, cross_entropy
from ehr_jax.settings import require, require_fraction

PerExample = Float[Array, " examples"]
_PAIR_WEIGHT = 0.0005
_START_TEMPERATURE, _COOLING = 2.0, 0.85
# A variant of every model with a `DrugLossConfig`: no rate exceeds 1.
BCE_ONLY = {"target_ddi": 1.0, "margin_weight": 0.0}


@dataclasses.dataclass(frozen=True)
class DrugLossConfig:
    """The settings of a loss that trades accuracy against drug-drug interactions (DDI).

    Attributes:
        target_ddi: A visit whose recommended set has a higher DDI rate is penalised.
        margin_weight: The margin loss's share of the accuracy loss.
    """

    target_ddi: float = 0.06
    margin_weight: float = 0.05

    def __post_init__(self) -> None:
        require(self, "target_ddi", 0 < self.target_ddi <= 1, "above 0 and at most 1")
        require_fraction(self, "margin_weight")


def margin_loss(logits: Logits, truth: Bool[Array, "examples labels"]) -> PerExample:
    """Returns the multi-label margin loss of each example's probabilities p.

    It is Σ max(0, 1 − p_i + p_j) over true labels i and false labels j, divided by the number of
    labels. Probabilities never reach the hinge, so the double sum splits into single ones.
    """
    p, true = nn.sigmoid(logits), truth.astype(logits.dtype)
    missed, spurious = ((1 - p) * true).sum(axis=1), (p * (1 - true)).sum(axis=1)
    return (missed * (1 - true).sum(axis=1) + spurious * true.sum(axis=1)) / logits.shape[1]


def accuracy_loss(
    logits: Logits, truth: Bool[Array, "examples labels"], margin_weight: float
) -> PerExample:
    """Returns a weighted mean of the cross-entropy per label and the margin loss."""
    entropy = cross_entropy(logits, truth) / logits.shape[1]
    return (1 - margin_weight) * entropy + margin_weight * margin_loss(logits, truth)


def ddi_rate(logits: Logits, ddi: Interacting) -> PerExample:
    """Returns the share of pairs that interact, among the drugs with a probability of at least ½.

    It has no gradient.
    """
    chosen = (jax.lax.stop_gradient(logits) >= 0).astype(logits.dtype)
    sizes = chosen.sum(axis=1)
    return interacting_pairs(chosen, ddi) / jnp.maximum(sizes * (sizes - 1), 1)


def blended_loss(
    share: PerExample,
    logits: Logits,
    ddi: Interacting,
    lesson: Lesson,
    config: DrugLossConfig,
    pair_weight: float = _PAIR_WEIGHT,
) -> Loss:
    """Weights each example's accuracy loss by `share`, and its DDI loss by the rest."""
    accuracy = accuracy_loss(logits, jnp.asarray(lesson.truth), config.margin_weight)
    ddi_loss = pair_weight * interacting_pairs(nn.sigmoid(logits), ddi)
    return lesson.mean(share * accuracy + (1 - share) * ddi_loss)


def annealed_loss(logits: Logits, ddi: Interacting, lesson: Lesson, config: DrugLossConfig) -> Loss:
    """The loss of MoleRec and CausalMed. Above the target rate, accuracy's weight decays."""
    share = jnp.exp(2.5 * jnp.minimum(1 - ddi_rate(logits, ddi) / config.target_ddi, 0))
    return blended_loss(share, logits, ddi, lesson, config)


def switched_loss(
    logits: Logits, ddi: Interacting, lesson: Lesson, config: DrugLossConfig, key: PRNGKeyArray
) -> Loss:
    """GAMENet's loss. Above the target rate, it may switch at random to the DDI loss alone.

    The chance of that falls with each epoch.
    """
    excess = ddi_rate(logits, ddi) - config.target_ddi
    temperature = _START_TEMPERATURE * _COOLING ** jnp.asarray(lesson.epoch, logits.dtype)
    chance = jnp.where(excess > 0, jnp.exp(-excess / temperature), 0.0)
    share = (jax.random.uniform(key, chance.shape) >= chance).astype(logits.dtype)
    return blended_loss(share, logits, ddi, lesson, config, pair_weight=logits.shape[1] ** -2.0)
