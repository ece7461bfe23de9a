"""Gradients on a mesh of seeds by data, simulated on the CPU, equal those of one device."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ehr_jax.layers.attention import attend, prepare
from ehr_jax.layers.dropout import dropout
from ehr_jax.layers.sparse import take_rows
from ehr_jax.training import devices
from ehr_jax.training.seeds import OverSeeds

SEEDS = 2


def loss(params, batch):
    queries = take_rows(params["table"], devices.split_rows(batch)) @ params["kernel"]
    attended = attend(queries, prepare(params["table"]), block=4)
    return jnp.sin(dropout(queries + attended, 0.25, key=jax.random.key(0))).sum()


def compare(data):
    rng = np.random.default_rng(0)
    shapes = {"table": (SEEDS, 13, 8), "kernel": (SEEDS, 8, 8)}
    params = {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    batch = rng.integers(13, size=22, dtype=np.int32)  # Four devices do not divide it.
    assert devices.mesh(SEEDS).devices.shape == (SEEDS, data)

    found = OverSeeds(jax.grad(loss))(params, batch)
    for seed in range(SEEDS):
        expected = jax.jit(jax.grad(loss))({name: params[name][seed] for name in params}, batch)
        for name in params:
            assert len(found[name].devices()) == SEEDS * data
            assert len(expected[name].devices()) == 1
            np.testing.assert_allclose(np.array(found[name])[seed], expected[name], atol=1e-5)


@pytest.mark.parametrize("data", [2, 4])
def test_gradients_equal_one_devices(data, pytestconfig):
    """In a process of its own, because JAX fixes the number of devices when it starts."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(SEEDS * data)}
    command = [sys.executable, "-c", f"from tests.test_mesh import compare; compare({data})"]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, check=True, timeout=200)
