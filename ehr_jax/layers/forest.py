"""Evaluates gradient-boosted trees that are stored as arrays."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ehr_jax.layers.sparse import take_rows

DEPTH = 8


def forest_logits(forest: PyTree, rows: Float[Array, "rows features"]) -> Float[Array, " rows"]:
    """Returns each row's logit, the sum of the leaves that it reaches in all the trees.

    The forest's `features`, `thresholds` and `values` are trees × nodes, with the root first, and
    `children` has a left and a right child for each node. A leaf is its own children, so every row
    can descend `DEPTH` times.
    """
    starts, flat = jnp.arange(len(rows)) * rows.shape[1], rows.ravel()

    def add_tree(total: Array, tree: PyTree) -> tuple[Array, None]:
        def descend(_: int, node: Array) -> Array:
            value = take_rows(flat, starts + take_rows(tree["features"], node))
            right = value > take_rows(tree["thresholds"], node)
            return take_rows(tree["children"].ravel(), 2 * node + right.astype(node.dtype))

        leaf = jax.lax.fori_loop(0, DEPTH, descend, jnp.zeros_like(starts))
        return total + take_rows(tree["values"], leaf), None

    return jax.lax.scan(add_tree, jnp.zeros(len(rows)), forest)[0]
