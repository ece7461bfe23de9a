"""Embeds a tree in the Poincaré ball: the first of Sherbet's three stages."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ehr_jax.layers.sparse import take_rows

Parents = Int[Array, " nodes"]
Points = Float[Array, "nodes width"]
_BATCH = 256
_RATE = 0.01
# The share of the steps after which the rate falls tenfold.
_SLOWING = 0.5
# float32 must resolve a point's distance from the boundary, and from another point.
_MARGIN = 1e-5


def flow(shared: Points, local: Points, mix: Float[Array, "nodes 1"], parents: Parents) -> Points:
    """Computes Sherbet's information flow, in which a node mixes its parent and its children.

    Each node has a `shared` vector, a `local` one, and a weight `mix` between them. The root is the
    last node.
    """
    own = mix * shared + (1 - mix) * local
    above = jnp.vstack([take_rows(own, parents[:-1]), shared[-1:]])
    children = jax.ops.segment_sum(jnp.ones_like(mix[:-1]), parents[:-1], len(parents))
    below = jax.ops.segment_sum(local[:-1], parents[:-1], len(parents)) / jnp.maximum(children, 1)
    return mix * above + (1 - mix) * jnp.where(children > 0, below, local)


def _into_ball(vectors: Points) -> Points:
    """The exponential map at the origin. Without it, Adam moves most points out of the ball."""
    lengths = jnp.sqrt((vectors**2).sum(axis=1, keepdims=True) + _MARGIN)
    return vectors * (jnp.tanh(lengths) / lengths)


def _similarity(left_squares: Array, right_squares: Array, products: Array) -> Array:
    """Returns exp(-hyperbolic distance), from two points' squared norms and their dot product."""
    squared_distances = jnp.maximum(left_squares + right_squares - 2 * products, _MARGIN)
    left, right = (1 / jnp.maximum(1 - own, _MARGIN) for own in (left_squares, right_squares))
    excess = 2 * squared_distances * left * right
    return 1 / (1 + excess + jnp.sqrt(excess * (excess + 2)))  # exp(-arcosh(1 + excess))


def tree_loss(points: Points, parents: Parents, rows: Int[Array, " rows"]) -> Float[Array, ""]:
    """Returns the softmax loss of telling a node's parent and children from others by distance.

    It is the mean over the nodes in `rows`.
    """
    squares, nodes = (points**2).sum(axis=1), jnp.arange(len(points))[None, :]
    pairs = _similarity(squares[rows, None], squares[None, :], take_rows(points, rows) @ points.T)
    related = (nodes == parents[rows, None]) | (parents[None, :] == rows[:, None])
    negatives = jnp.where(related | (nodes == rows[:, None]), 0.0, pairs).sum(axis=1)
    # Each edge counts from both ends. An end outside the batch has no negatives, and adds 0.
    negatives, above = jnp.zeros_like(squares).at[rows].set(negatives), parents[:-1]
    products = (points[:-1] * take_rows(points, above)).sum(axis=1)
    edges = _similarity(squares[:-1], squares[above], products)
    return (jnp.log1p(negatives[:-1] / edges) + jnp.log1p(negatives[above] / edges)).sum() / len(
        rows
    )


def embed_tree(key: PRNGKeyArray, forest: Parents, width: int, epochs: int) -> Points:
    """Trains and returns a point in the ball for each node.

    `forest` gives each node's parent. Nodes whose parent is -1 are joined under an added root.
    """
    count, (*keys, order_key) = len(forest) + 1, jax.random.split(key, 4)
    parents = jnp.append(forest, -1) % count  # The root is its own parent.
    batch, glorot = min(_BATCH, count), nn.initializers.glorot_uniform()
    steps, order = epochs * count // batch, jax.random.permutation(order_key, count)
    optimizer = optax.adam(optax.piecewise_constant_schedule(_RATE, {int(_SLOWING * steps): 0.1}))

    def place(params: dict[str, Array]) -> Points:
        return _into_ball(flow(**params, parents=parents))

    def step(index: Array, state: tuple) -> tuple:
        params, moments = state
        rows = order[(index * batch + jnp.arange(batch)) % count]
        gradient = jax.grad(lambda own: tree_loss(place(own), parents, rows))
        updates, moments = optimizer.update(gradient(params), moments)
        return optax.apply_updates(params, updates), moments

    widths = {"shared": width, "local": width, "mix": 1}
    start = {name: glorot(k, (count, widths[name])) for name, k in zip(widths, keys, strict=True)}
    params, _ = jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))
    return place(params)[:-1]
