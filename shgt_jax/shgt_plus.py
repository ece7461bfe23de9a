"""The plus network for diagnoses: trained on every prefix, and ranking rare codes higher."""

import dataclasses

import flax.linen as nn
from jaxtyping import PyTree

from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.model import ModelSpec, Output, rarity_lift
from ehr_jax.models import plus
from ehr_jax.settings import require_fraction
from ehr_jax.task import Examples
from shgt_jax.task import DiagnosisTask, every_prefix


@dataclasses.dataclass(frozen=True)
class SHGTPlusConfig(plus.PlusConfig):
    """The settings of `shgt_plus`, beyond those of `PlusConfig`.

    Attributes:
        prefixes: Whether to train on every visit after the first, not on the last alone.
        rarity: How strongly rare labels are moved up the ranking. See `rarity_lift`.
    """

    prefixes: bool = True
    rarity: float = 0.24

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(self, "rarity")


class SHGTPlus(plus.Plus):
    """The plus network for diagnoses. Outside training, it raises the logits of rare labels."""

    config: SHGTPlusConfig

    def predict(self, context: plus.Context, batch: VisitBatch) -> Output:
        logits, penalty = super().predict(context, batch)
        if not self.has_rng("noise"):
            logits += rarity_lift(context.priors["log_odds"], self.config.rarity)[None]
        return Output(logits, penalty)

    @nn.nowrap
    def training_examples(self, training: Examples) -> Examples:
        return every_prefix(training) if self.config.prefixes else training

    @nn.nowrap
    def ranking_offsets(self, priors: PyTree) -> list[float]:
        return rarity_lift(priors["log_odds"], self.config.rarity).tolist()


SPEC = ModelSpec(
    name="shgt_plus",
    task=DiagnosisTask(),
    config=SHGTPlusConfig,
    module=SHGTPlus,
    priors=plus.priors,
    batcher=batcher_with(*plus.PARTS),
    preset=lambda dataset: plus.PRESET,
    variants=plus.VARIANTS | {"no_prefixes": {"prefixes": False}, "no_rarity": {"rarity": 0}},
)
