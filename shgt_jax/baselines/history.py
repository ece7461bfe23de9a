"""The history encoder that CGL and ADRL share."""

import flax.linen as nn
from jaxtyping import Array, Float

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.pooling import Salience, pool_history
from ehr_jax.layers.recurrent import HistoryGRU

ATTENTION_WIDTH = 32


class AttentiveGRU(nn.Module):
    """Runs a GRU over a history, and pools its states by attention. It needs the `Forward` part."""

    width: int

    @nn.compact
    def __call__(
        self, visits: Float[Array, "visits inputs"], batch: VisitBatch
    ) -> Float[Array, "examples width"]:
        states = HistoryGRU(self.width, name="forward")(visits[None], batch)[:, 0]
        return pool_history(states, Salience(ATTENTION_WIDTH, name="salience")(states), batch.seen)
