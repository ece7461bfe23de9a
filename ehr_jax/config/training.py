"""The settings of training, which every model shares."""

import dataclasses

from ehr_jax.metrics.decoding import THRESHOLDS
from ehr_jax.settings import require, require_at_least, require_fraction

OPTIMIZER_SETTINGS = ("learning_rate", "weight_decay")


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """How long and how fast to train, and how to decode.

    Attributes:
        epochs: The most passes over the training patients.
        patience: A seed stops after this many epochs without a better validation score...
        patience_steps: ...and this many steps, since a small cohort's epoch is a single step.
        weight_decay: Decoupled, as in AdamW.
        batch_size: About how many visits go in a step; 0 for all.
        averaging: The decay per step of a moving average that is kept in place of the parameters.
        pretraining_epochs: Of a model's own pretraining, before the epochs above.
        transductive: Priors also see held-out patients' histories, never their targets.
        decoding: How scores become a set: a `threshold` from validation, a cut at one `half`,
            the best expected `jaccard`, or `auto` for the best of those on validation.
    """

    epochs: int = 150
    patience: int = 4
    patience_steps: int = 50
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    batch_size: int = 256
    averaging: float = 0.0
    pretraining_epochs: int = 0
    transductive: bool = False
    decoding: str = "threshold"

    def __post_init__(self) -> None:
        require_at_least(self, 1, "epochs", "patience")
        require_at_least(self, 0, "patience_steps", "weight_decay", "batch_size")
        require_at_least(self, 0, "pretraining_epochs")
        require_fraction(self, "averaging")
        require(self, "decoding", self.decoding in THRESHOLDS, " or ".join(THRESHOLDS))
        require(self, "learning_rate", self.learning_rate > 0, "above 0")
