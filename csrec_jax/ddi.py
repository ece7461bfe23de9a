"""The drug-drug interactions (DDI) among a run's labels, as models and their losses read them."""

import numpy as np
from jaxtyping import Array, Float

from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import Interactions

Interacting = Float[Array, "labels labels"]


def ddi_priors(
    training: Examples, interactions: Interactions, *unused: object
) -> dict[str, Float[np.ndarray, "labels labels"]]:
    """Returns priors whose matrix `ddi` is 1 where two labels interact, and 0 elsewhere."""
    return {"ddi": interactions.matrix(training.labels).astype(np.float32)}


def interacting_pairs(
    drugs: Float[Array, "examples labels"], ddi: Interacting
) -> Float[Array, " examples"]:
    """Returns pᵀ A p, the expected number of interacting pairs of drugs, counting each twice."""
    return ((drugs @ ddi) * drugs).sum(axis=1)
