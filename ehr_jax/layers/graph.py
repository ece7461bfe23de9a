"""Graph attention and convolution on jraph's edge lists. All use of jraph is here."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Float, Int

from ehr_jax.layers.dropout import drop
from ehr_jax.layers.sparse import take_rows

_NEGATIVE_SLOPE = 0.2


def weighted_graph(
    nodes: Float[Array, "nodes width"],
    senders: Int[Array | np.ndarray, " edges"],
    receivers: Int[Array | np.ndarray, " edges"],
    weights: Float[Array, " edges"],
) -> jraph.GraphsTuple:
    """Builds one jraph graph from a batch's disjoint graphs, with a weight on each edge.

    Padding edges must join padding nodes only.
    """
    return jraph.GraphsTuple(
        nodes=nodes,
        edges=weights,
        senders=senders,
        receivers=receivers,
        globals=None,
        n_node=jnp.array([len(nodes)]),
        n_edge=jnp.array([len(senders)]),
    )


class GraphAttention(nn.Module):
    """Multi-head attention over incoming edges, with each edge's weight added to its logit.

    A node receives its own features only through an explicit self-loop, and a node with no incoming
    edge gets zeros. The heads are concatenated, and share the width as evenly as they can: 64 is 22
    + 21 + 21. The coefficients are sown as `attention`.
    """

    heads: int
    dropout_rate: float = 0.0

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple) -> Float[Array, "nodes width"]:
        count, width = graph.nodes.shape
        glorot = nn.initializers.glorot_uniform()
        features = graph.nodes @ self.param("kernel", glorot, (width, width))

        # βᵀ(h_i ‖ h_j) is a term of i plus a term of j, so edges gather numbers, not vectors.
        beta = self.param("beta", glorot, (width, 2))
        by_head = beta[:, :, None] * head_features(self.heads, width).T[:, None, :]
        as_receiver, as_sender = jnp.split(features @ by_head.reshape(width, -1), 2, axis=1)
        affinity = take_rows(as_receiver, graph.receivers) + take_rows(as_sender, graph.senders)
        logits = nn.leaky_relu(affinity, _NEGATIVE_SLOPE) + graph.edges[:, None]
        attention = jraph.segment_softmax(logits, graph.receivers, count)
        self.sow("intermediates", "attention", attention)
        attention = drop(self, attention, self.dropout_rate)
        return nn.relu(weighted_sum(features, attention, graph.senders, graph.receivers))


class GraphConvolution(nn.Module):
    """A graph layer without attention: a softmax of the edge weights alone weighs the messages."""

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple) -> Float[Array, "nodes width"]:
        count, width = graph.nodes.shape
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), (width, width))
        shares = jraph.segment_softmax(graph.edges[:, None], graph.receivers, count)
        return nn.relu(weighted_sum(graph.nodes @ kernel, shares, graph.senders, graph.receivers))


def segment_softmax(
    logits: Float[Array, "rows *columns"], segments: Int[Array | np.ndarray, " rows"], count: int
) -> Float[Array, "rows *columns"]:
    """Takes a softmax over the rows of each of `count` segments.

    Rows whose segment is `count` are padding, and get a softmax of their own.
    """
    return jraph.segment_softmax(logits, segments, count + 1)


def head_features(heads: int, width: int) -> Float[np.ndarray, "heads width"]:
    """Returns a matrix that is 1 where a feature belongs to a head, and 0 elsewhere."""
    return np.eye(heads, dtype=np.float32)[:, np.arange(width) * heads // width]


@jax.custom_vjp
def weighted_sum(
    features: Float[Array, "nodes width"],
    attention: Float[Array, "edges heads"],
    senders: Int[Array, " edges"],
    receivers: Int[Array, " edges"],
) -> Float[Array, "nodes width"]:
    """Sums each node's incoming messages, which are senders' features times attention by head.

    The custom gradient gathers the features again, which is quicker than storing every message.
    """
    heads = head_features(attention.shape[1], features.shape[1])
    weights = sum(attention[:, head, None] * owned[None] for head, owned in enumerate(heads))
    return jraph.segment_sum(weights * take_rows(features, senders), receivers, len(features))


def _weighted_sum_gradient(saved: tuple[Array, ...], d_sum: Array) -> tuple:
    # The barriers keep XLA from sharing, and so storing, the gathers of the three products.
    features, attention, senders, receivers = jax.lax.optimization_barrier(saved)
    d_features = weighted_sum(d_sum, attention, receivers, senders)
    products = take_rows(features, senders) * take_rows(
        d_sum, jax.lax.optimization_barrier(receivers)
    )
    d_attention = products @ head_features(attention.shape[1], features.shape[1]).T
    return d_features, d_attention, None, None


weighted_sum.defvjp(lambda *inputs: (weighted_sum(*inputs), inputs), _weighted_sum_gradient)
