"""Attention between sets against a NumPy twin that walks one query and head at a time."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from ehr_jax.layers.set_attention import SetAttention


@pytest.mark.parametrize("plain", [False, True], ids=["defaults", "no bias or output map"])
def test_equals_numpy_twin(plain):
    rng = np.random.default_rng(0)
    queries, keys = rng.normal(size=(2, 3, 5)), rng.normal(size=(2, 4, 7))
    mask = rng.random((2, 3, 4)) < 0.6
    mask[0, 0] = False
    layer = SetAttention(6, heads=2, bias=not plain, output=not plain)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), queries, keys, mask)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape), shapes)

    def linear(name, rows):
        return rows @ variables["params"][name]["kernel"] + variables["params"][name].get("bias", 0)

    attended = np.zeros((2, 3, 6))
    for group, query in np.argwhere(mask.any(axis=2)):
        projected, allowed = linear("query", queries[group, query]), keys[group][mask[group, query]]
        for head in slice(0, 3), slice(3, 6):
            weights = softmax(linear("key", allowed)[:, head] @ projected[head] / np.sqrt(3))
            attended[group, query, head] = weights @ linear("value", allowed)[:, head]
    found = jax.jit(layer.apply)(variables, queries, keys, mask)
    np.testing.assert_allclose(found, attended if plain else linear("out", attended), atol=1e-5)
