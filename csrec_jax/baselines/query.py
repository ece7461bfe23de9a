"""The patient's vector in SafeDrug and MoleRec, and the GRUs that CausalMed shares with them."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from csrec_jax.baselines.clinical import clinical_sums
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.recurrent import HistoryGRU
from ehr_jax.layers.sparse import take_rows


def newest_states(
    visits: list[Float[Array, "visits width"]], batch: VisitBatch
) -> Float[Array, "examples {len(visits)}*width"]:
    """Runs a GRU for each kind of code, and returns the states at each example's newest visit.

    The states are concatenated, and passed through a ReLU.
    """
    states = HistoryGRU(visits[0].shape[1], name="history")(jnp.stack(visits), batch)
    return nn.relu(take_rows(states.reshape(batch.visits, -1), batch.newest))


class PatientQuery(nn.Module):
    """Encodes each example's history of diagnoses and procedures as one vector."""

    sizes: Mapping[str, int]
    width: int
    dropout: float

    @nn.compact
    def __call__(self, batch: VisitBatch) -> Float[Array, "examples width"]:
        visits = clinical_sums(self.sizes, self.width, self.dropout, batch)
        return nn.Dense(self.width, name="query")(newest_states(visits, batch))
