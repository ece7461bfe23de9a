"""The import hook that `conftest.py` installs does check the source's array annotations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

from csrec_jax.ddi import interacting_pairs
from ehr_jax.batching.lanes import lay_lanes
from ehr_jax.layers.gru_cell import GRUCell
from shgt_jax.baselines.graphs import normalize_rows

# Without the hook each of these runs, or fails with another error.
WRONG = {
    "axis": lambda: normalize_rows(np.ones((2, 3))),
    "rank under jit": lambda: jax.jit(interacting_pairs)(np.ones((1, 3, 3)), np.ones((3, 3))),
    "dtype": lambda: lay_lanes(np.zeros(1), np.ones(1, int), stride=1, steps=1, slots=1, fill=1),
    "Flax method": lambda: GRUCell().init(jax.random.key(0), jnp.ones((2, 4)), jnp.ones((1, 3))),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_array_raises(case):
    with pytest.raises(TypeCheckError):
        WRONG[case]()
