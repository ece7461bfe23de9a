"""An ensemble of classifier chains (Read et al., 2011), with logistic regressions as links."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from scipy import sparse

from csrec_jax.task import MedicationTask
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.model import Model, ModelSpec, Output, set_logits
from ehr_jax.models.logistic import fit_logistic
from ehr_jax.models.lr import LRConfig, VisitLR
from ehr_jax.settings import require_at_least
from ehr_jax.task import Examples


@dataclasses.dataclass(frozen=True)
class ECCConfig(LRConfig):
    """The settings of logistic regression, and the number of `chains` in the ensemble."""

    chains: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "chains")


class ECC(VisitLR):
    """The ensemble, which recommends a drug if at least half of the chains choose it.

    The parameter `links[chain, i, j]` is drug i's weight in the regression for drug j. It is 0
    unless i comes before j in that chain, whose order `places` gives.
    """

    config: ECCConfig

    @nn.compact
    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        features, chains, zeros = self.features(batch), self.config.chains, nn.initializers.zeros
        weights = self.param("weights", zeros, (chains, features.shape[1], self.labels))
        links = self.param("links", zeros, (chains, self.labels, self.labels))
        places = self.param("places", zeros, (chains, self.labels))
        logits = jax.vmap(_chain_logits)(features[None] @ weights, links, jnp.argsort(places))
        majority = 2 * (logits > 0).sum(axis=0) >= chains
        return Output(set_logits(majority, nn.sigmoid(logits).mean(axis=0)))


def _chain_logits(
    unlinked: Float[Array, "examples labels"],
    links: Float[Array, "labels labels"],
    order: Int[Array, " labels"],
) -> Float[Array, "examples labels"]:
    """Runs one chain. Each drug that it chooses shifts the logits of the later ones."""

    def decide(logits: Array, drug: Array) -> tuple[Array, None]:
        chosen = logits[:, drug, None] > 0
        return logits + jnp.where(chosen, jnp.asarray(links)[None, drug], 0.0), None

    return jax.lax.scan(decide, unlinked, order)[0]


def _fit(model: Model, priors: PyTree, examples: Examples, seed: int) -> PyTree:
    """Fits all links of all chains at once, since each learns from the true earlier drugs."""
    assert isinstance(model, ECC)
    chains, labels, truth = model.config.chains, model.labels, examples.truth
    places = np.random.default_rng(seed).permuted(np.tile(np.arange(labels), (chains, 1)), axis=1)
    design = sparse.hstack([model.design(examples), sparse.csr_array(truth)], format="csr")
    reads = np.ones((design.shape[1], chains * labels), bool)
    reads[-labels:] = np.hstack([place[:, None] < place[None, :] for place in places])
    fitted = fit_logistic(design, np.tile(truth, chains), model.config.c, reads)
    weights, links = np.split(np.stack(np.hsplit(fitted, chains)), [-labels], axis=1)
    return {"weights": weights, "links": links, "places": places.astype(np.float32)}


SPEC = ModelSpec(
    name="ecc",
    task=MedicationTask(),
    config=ECCConfig,
    module=ECC,
    preset=lambda dataset: {"decoding": "half"},
    fit=_fit,
)
