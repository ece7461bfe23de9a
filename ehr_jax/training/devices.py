"""Where arrays live: a mesh of members by data over all devices, on one host or several."""

import math

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from ehr_jax.layers.hardware import DATA

MEMBERS = "members"


def mesh(members: int) -> Mesh:
    """The mesh for this many members, which are spread as widely as they divide evenly."""
    devices = np.reshape(jax.devices(), (math.gcd(members, jax.device_count()), -1))
    return Mesh(devices, (MEMBERS, DATA), axis_types=(AxisType.Auto,) * 2)


def place(tree: PyTree, mesh: Mesh, *axes: str) -> PyTree:
    """Shards the leading axes over these mesh axes. Every host must pass the same arrays."""
    sharding = NamedSharding(mesh, PartitionSpec(*axes))

    def put(leaf: np.ndarray | jax.Array) -> jax.Array:
        if isinstance(leaf, jax.Array) and leaf.sharding.device_set == sharding.device_set:
            return jax.device_put(leaf, sharding)
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])

    return jax.tree.map(put, tree)


def everywhere(tree: PyTree) -> PyTree:
    """A whole copy on every device."""
    return jax.device_put(tree) if jax.device_count() == 1 else place(tree, mesh(1))


def split_rows(batch: PyTree) -> PyTree:
    """Inside a step: spreads a batch's codes, visits and examples over the data axis."""
    if jax.sharding.get_abstract_mesh().shape.get(DATA, 1) == 1:
        return batch
    return jax.tree.map(
        lambda leaf: jax.lax.with_sharding_constraint(leaf, PartitionSpec(*[DATA][: leaf.ndim])),
        batch,
    )


def fetch(tree: PyTree) -> PyTree:
    """The tree as NumPy arrays, whole on every host."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return jax.tree.map(
        lambda leaf: (
            multihost_utils.process_allgather(leaf, tiled=True)
            if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
            else np.asarray(leaf)
        ),
        tree,
    )


def leads() -> bool:
    """Whether this is the one process that writes results."""
    return jax.process_index() == 0


def agreed(decision: bool) -> bool:
    """The leader's decision, once every process has asked."""
    if jax.process_count() == 1:
        return decision
    return bool(multihost_utils.broadcast_one_to_all(np.array(decision)))
