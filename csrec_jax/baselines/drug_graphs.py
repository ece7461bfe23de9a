"""Drug vectors from the co-prescription and interaction graphs, for GAMENet and COGNet."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from csrec_jax.ddi import ddi_priors
from ehr_jax.cohort.cooccurrence import cooccurrence
from ehr_jax.layers.dropout import drop
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

Adjacency = Float[Array, "labels labels"]
_DROPOUT = 0.3
_DDI_WEIGHT_BOUND = 0.1


def drug_graphs(
    training: Examples, interactions: Interactions, *, counts: bool
) -> dict[str, Float[np.ndarray, "labels labels"]]:
    """Returns the adjacency matrices of the interaction graph and the co-prescription graph.

    They are `ddi` and `together`. The second has the number of training visits that two drugs
    share, or without `counts` a 1 if they share any.
    """
    together = cooccurrence(training.targets)
    return ddi_priors(training, interactions) | {
        "together": together if counts else together.clip(max=1)
    }


class DrugGraphs(nn.Module):
    """Embeds the drugs as GCN(together) − λ GCN(ddi), with two layers each and a learned λ."""

    width: int
    share_first_layer: bool = False

    @nn.compact
    def __call__(self, together: Adjacency, ddi: Adjacency) -> Float[Array, "labels width"]:
        def uniform(name: str, bound: float, *shape: int) -> Array:
            draw = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
            return self.param(name, draw, shape)

        width, labels, bound = self.width, len(ddi), self.width**-0.5
        linked = jnp.stack([together, ddi]) + jnp.eye(labels)[None]
        normalized = linked / linked.sum(axis=2, keepdims=True)
        firsts = 1 if self.share_first_layer else 2
        hidden = normalized @ uniform("first_kernel", bound, firsts, labels, width)
        hidden += uniform("first_bias", bound, firsts, 1, width)
        hidden = drop(self, nn.relu(hidden), _DROPOUT)
        messages = normalized @ hidden @ uniform("second_kernel", bound, 2, width, width)
        prescribed, interacting = messages + uniform("second_bias", bound, 2, 1, width)
        return prescribed - uniform("ddi_weight", _DDI_WEIGHT_BOUND) * interacting
