"""The first and last layers of models that encode each kind of code in a separate stream."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.sets import CodeEmbedding, set_sum
from ehr_jax.model import Logits
from ehr_jax.task import Examples


class VisitSums(nn.Module):
    """Embeds codes and sums them by visit, for each kind of code in alphabetical order."""

    sizes: Mapping[str, int]
    width: int
    std: float

    @nn.compact
    def __call__(self, batch: VisitBatch) -> dict[str, Float[Array, "visits width"]]:
        sums = {}
        for kind, sets in sorted(batch.codes.items()):
            embed = CodeEmbedding(self.sizes[kind], self.width, self.std, name=kind)
            sums[kind] = set_sum(embed(sets), sets, batch.visits)
        return sums


class LabelHead(nn.Module):
    """The output layer: an affine map whose bias starts at the labels' training log-odds.

    Training then spends no steps on learning how common each label is.
    """

    @nn.compact
    def __call__(
        self, patients: Float[Array, "examples width"], log_odds: Float[Array, " labels"]
    ) -> Logits:
        shape = patients.shape[1], len(log_odds)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        return patients @ kernel + self.param("bias", lambda key: jnp.asarray(log_odds))[None]


def label_priors(training: Examples, *unused: object) -> dict[str, Float[np.ndarray, " labels"]]:
    """Returns the labels' training log-odds, as the priors that `LabelHead` needs."""
    return {"log_odds": training.log_odds}
