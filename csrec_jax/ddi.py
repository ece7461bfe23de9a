"""The drug-drug interactions (DDI) among a run's labels, as models and their losses read them."""

import numpy as np
from jaxtyping import Array, Float

from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

Interacting = Float[Array, "labels labels"]


def ddi_priors(
    training: Examples, interactions: Interactions, *unused: object
) -> dict[str, Float[np.ndarray, "labels labels"]]:
    """Returns priors whose matrix `ddi` weighs each pair of labels by its severity, from 0 to 1."""
    return {"ddi": interactions.weights(training.labels)}


def interacting_pairs(
    drugs: Float[Array, "examples labels"], ddi: Interacting
) -> Float[Array, " examples"]:
    """Returns pᵀ A p, the expected weight of the interacting pairs, counting each twice."""
    return ((drugs @ ddi) * drugs).sum(axis=1)
